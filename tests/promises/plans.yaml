# What the families made of the tiny checkpoints' settings; see plans.py. Pairs are width x height.
# In a layout, [n] is n visual tokens, followed by the checksum of their positions unless those count up from 0.
idefics3:
  tags:
    image: <image>
    video: ''
    label: ''
  host:
    pixel_values: float32 [1, 3, 64, 64]
  50x40 reference:
    tiles: 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16 give 4x4 tokens from 256x204 256x256 64x64
    layout: '<fake_token_around_image><row_1_col_1>[16]<fake_token_around_image><row_1_col_2>[16]<fake_token_around_image><row_1_col_3>[16]<fake_token_around_image><row_1_col_4>[16]

      <fake_token_around_image><row_2_col_1>[16]<fake_token_around_image><row_2_col_2>[16]<fake_token_around_image><row_2_col_3>[16]<fake_token_around_image><row_2_col_4>[16]

      <fake_token_around_image><row_3_col_1>[16]<fake_token_around_image><row_3_col_2>[16]<fake_token_around_image><row_3_col_3>[16]<fake_token_around_image><row_3_col_4>[16]

      <fake_token_around_image><row_4_col_1>[16]<fake_token_around_image><row_4_col_2>[16]<fake_token_around_image><row_4_col_3>[16]<fake_token_around_image><row_4_col_4>[16]


      <fake_token_around_image><global-img>[16]<fake_token_around_image>'
  50x40 native:
    tiles: 1 give 4x4 tokens from 64x52 64x64 64x64
    layout: <fake_token_around_image><global-img>[16]<fake_token_around_image>
  330x110 reference:
    tiles: 0,1,2,3,4,5,6,7,8 give 4x4 tokens from 256x86 256x128 64x64
    layout: '<fake_token_around_image><row_1_col_1>[16]<fake_token_around_image><row_1_col_2>[16]<fake_token_around_image><row_1_col_3>[16]<fake_token_around_image><row_1_col_4>[16]

      <fake_token_around_image><row_2_col_1>[16]<fake_token_around_image><row_2_col_2>[16]<fake_token_around_image><row_2_col_3>[16]<fake_token_around_image><row_2_col_4>[16]


      <fake_token_around_image><global-img>[16]<fake_token_around_image>'
  330x110 native:
    tiles: 0,1,2,3,4,5,6,7,8 give 4x4 tokens from 256x86 256x128 64x64
    layout: '<fake_token_around_image><row_1_col_1>[16]<fake_token_around_image><row_1_col_2>[16]<fake_token_around_image><row_1_col_3>[16]<fake_token_around_image><row_1_col_4>[16]

      <fake_token_around_image><row_2_col_1>[16]<fake_token_around_image><row_2_col_2>[16]<fake_token_around_image><row_2_col_3>[16]<fake_token_around_image><row_2_col_4>[16]


      <fake_token_around_image><global-img>[16]<fake_token_around_image>'
  170x450 reference:
    tiles: 0,1,2,3,4,5,6,7,8 give 4x4 tokens from 96x256 128x256 64x64
    layout: '<fake_token_around_image><row_1_col_1>[16]<fake_token_around_image><row_1_col_2>[16]

      <fake_token_around_image><row_2_col_1>[16]<fake_token_around_image><row_2_col_2>[16]

      <fake_token_around_image><row_3_col_1>[16]<fake_token_around_image><row_3_col_2>[16]

      <fake_token_around_image><row_4_col_1>[16]<fake_token_around_image><row_4_col_2>[16]


      <fake_token_around_image><global-img>[16]<fake_token_around_image>'
  170x450 native:
    tiles: 0,1,2,3,4,5,6,7,8 give 4x4 tokens from 96x256 128x256 64x64
    layout: '<fake_token_around_image><row_1_col_1>[16]<fake_token_around_image><row_1_col_2>[16]

      <fake_token_around_image><row_2_col_1>[16]<fake_token_around_image><row_2_col_2>[16]

      <fake_token_around_image><row_3_col_1>[16]<fake_token_around_image><row_3_col_2>[16]

      <fake_token_around_image><row_4_col_1>[16]<fake_token_around_image><row_4_col_2>[16]


      <fake_token_around_image><global-img>[16]<fake_token_around_image>'
  video:
    tiles: 1 give 4x4 tokens from 64x64 64x64 64x64
    layout: <fake_token_around_image><global-img>[16]<fake_token_around_image><fake_token_around_image><global-img>[16]<fake_token_around_image>
smolvlm:
  tags:
    image: <image>
    video: <video>
    label: ''
  host:
    pixel_values: float32 [1, 3, 64, 64]
  50x40 reference:
    tiles: 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16 give 2x2 tokens from 256x204 256x256 64x64
    layout: '<fake_token_around_image><row_1_col_1>[4]<fake_token_around_image><row_1_col_2>[4]<fake_token_around_image><row_1_col_3>[4]<fake_token_around_image><row_1_col_4>[4]

      <fake_token_around_image><row_2_col_1>[4]<fake_token_around_image><row_2_col_2>[4]<fake_token_around_image><row_2_col_3>[4]<fake_token_around_image><row_2_col_4>[4]

      <fake_token_around_image><row_3_col_1>[4]<fake_token_around_image><row_3_col_2>[4]<fake_token_around_image><row_3_col_3>[4]<fake_token_around_image><row_3_col_4>[4]

      <fake_token_around_image><row_4_col_1>[4]<fake_token_around_image><row_4_col_2>[4]<fake_token_around_image><row_4_col_3>[4]<fake_token_around_image><row_4_col_4>[4]


      <fake_token_around_image><global-img>[4]<fake_token_around_image>'
  50x40 native:
    tiles: 1 give 2x2 tokens from 64x52 64x64 64x64
    layout: <fake_token_around_image><global-img>[4]<fake_token_around_image>
  330x110 reference:
    tiles: 0,1,2,3,4,5,6,7,8 give 2x2 tokens from 256x86 256x128 64x64
    layout: '<fake_token_around_image><row_1_col_1>[4]<fake_token_around_image><row_1_col_2>[4]<fake_token_around_image><row_1_col_3>[4]<fake_token_around_image><row_1_col_4>[4]

      <fake_token_around_image><row_2_col_1>[4]<fake_token_around_image><row_2_col_2>[4]<fake_token_around_image><row_2_col_3>[4]<fake_token_around_image><row_2_col_4>[4]


      <fake_token_around_image><global-img>[4]<fake_token_around_image>'
  330x110 native:
    tiles: 0,1,2,3,4,5,6,7,8 give 2x2 tokens from 256x86 256x128 64x64
    layout: '<fake_token_around_image><row_1_col_1>[4]<fake_token_around_image><row_1_col_2>[4]<fake_token_around_image><row_1_col_3>[4]<fake_token_around_image><row_1_col_4>[4]

      <fake_token_around_image><row_2_col_1>[4]<fake_token_around_image><row_2_col_2>[4]<fake_token_around_image><row_2_col_3>[4]<fake_token_around_image><row_2_col_4>[4]


      <fake_token_around_image><global-img>[4]<fake_token_around_image>'
  170x450 reference:
    tiles: 0,1,2,3,4,5,6,7,8 give 2x2 tokens from 96x256 128x256 64x64
    layout: '<fake_token_around_image><row_1_col_1>[4]<fake_token_around_image><row_1_col_2>[4]

      <fake_token_around_image><row_2_col_1>[4]<fake_token_around_image><row_2_col_2>[4]

      <fake_token_around_image><row_3_col_1>[4]<fake_token_around_image><row_3_col_2>[4]

      <fake_token_around_image><row_4_col_1>[4]<fake_token_around_image><row_4_col_2>[4]


      <fake_token_around_image><global-img>[4]<fake_token_around_image>'
  170x450 native:
    tiles: 0,1,2,3,4,5,6,7,8 give 2x2 tokens from 96x256 128x256 64x64
    layout: '<fake_token_around_image><row_1_col_1>[4]<fake_token_around_image><row_1_col_2>[4]

      <fake_token_around_image><row_2_col_1>[4]<fake_token_around_image><row_2_col_2>[4]

      <fake_token_around_image><row_3_col_1>[4]<fake_token_around_image><row_3_col_2>[4]

      <fake_token_around_image><row_4_col_1>[4]<fake_token_around_image><row_4_col_2>[4]


      <fake_token_around_image><global-img>[4]<fake_token_around_image>'
  video:
    tiles: 1 give 2x2 tokens from 64x64
    layout: 'You are provided the following series of two frames from a 0:00:03 [H:MM:SS] video.


      Frame from 00:00:<fake_token_around_image><global-img>[4]<fake_token_around_image>

      Frame from 00:01:<fake_token_around_image><global-img>[4]<fake_token_around_image>


      '
idefics3-mistral:
  tags:
    image: <image>
    video: ''
    label: ''
  host:
    pixel_values: float32 [1, 3, 64, 64]
  50x40 reference:
    tiles: 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16 give 4x4 tokens from 256x204 256x256 64x64
    layout: '<fake_token_around_image><row_1_col_1>[16]<fake_token_around_image><row_1_col_2>[16]<fake_token_around_image><row_1_col_3>[16]<fake_token_around_image><row_1_col_4>[16]

      <fake_token_around_image><row_2_col_1>[16]<fake_token_around_image><row_2_col_2>[16]<fake_token_around_image><row_2_col_3>[16]<fake_token_around_image><row_2_col_4>[16]

      <fake_token_around_image><row_3_col_1>[16]<fake_token_around_image><row_3_col_2>[16]<fake_token_around_image><row_3_col_3>[16]<fake_token_around_image><row_3_col_4>[16]

      <fake_token_around_image><row_4_col_1>[16]<fake_token_around_image><row_4_col_2>[16]<fake_token_around_image><row_4_col_3>[16]<fake_token_around_image><row_4_col_4>[16]


      <fake_token_around_image><global-img>[16]<fake_token_around_image>'
  50x40 native:
    tiles: 1 give 4x4 tokens from 64x52 64x64 64x64
    layout: <fake_token_around_image><global-img>[16]<fake_token_around_image>
  330x110 reference:
    tiles: 0,1,2,3,4,5,6,7,8 give 4x4 tokens from 256x86 256x128 64x64
    layout: '<fake_token_around_image><row_1_col_1>[16]<fake_token_around_image><row_1_col_2>[16]<fake_token_around_image><row_1_col_3>[16]<fake_token_around_image><row_1_col_4>[16]

      <fake_token_around_image><row_2_col_1>[16]<fake_token_around_image><row_2_col_2>[16]<fake_token_around_image><row_2_col_3>[16]<fake_token_around_image><row_2_col_4>[16]


      <fake_token_around_image><global-img>[16]<fake_token_around_image>'
  330x110 native:
    tiles: 0,1,2,3,4,5,6,7,8 give 4x4 tokens from 256x86 256x128 64x64
    layout: '<fake_token_around_image><row_1_col_1>[16]<fake_token_around_image><row_1_col_2>[16]<fake_token_around_image><row_1_col_3>[16]<fake_token_around_image><row_1_col_4>[16]

      <fake_token_around_image><row_2_col_1>[16]<fake_token_around_image><row_2_col_2>[16]<fake_token_around_image><row_2_col_3>[16]<fake_token_around_image><row_2_col_4>[16]


      <fake_token_around_image><global-img>[16]<fake_token_around_image>'
  170x450 reference:
    tiles: 0,1,2,3,4,5,6,7,8 give 4x4 tokens from 96x256 128x256 64x64
    layout: '<fake_token_around_image><row_1_col_1>[16]<fake_token_around_image><row_1_col_2>[16]

      <fake_token_around_image><row_2_col_1>[16]<fake_token_around_image><row_2_col_2>[16]

      <fake_token_around_image><row_3_col_1>[16]<fake_token_around_image><row_3_col_2>[16]

      <fake_token_around_image><row_4_col_1>[16]<fake_token_around_image><row_4_col_2>[16]


      <fake_token_around_image><global-img>[16]<fake_token_around_image>'
  170x450 native:
    tiles: 0,1,2,3,4,5,6,7,8 give 4x4 tokens from 96x256 128x256 64x64
    layout: '<fake_token_around_image><row_1_col_1>[16]<fake_token_around_image><row_1_col_2>[16]

      <fake_token_around_image><row_2_col_1>[16]<fake_token_around_image><row_2_col_2>[16]

      <fake_token_around_image><row_3_col_1>[16]<fake_token_around_image><row_3_col_2>[16]

      <fake_token_around_image><row_4_col_1>[16]<fake_token_around_image><row_4_col_2>[16]


      <fake_token_around_image><global-img>[16]<fake_token_around_image>'
  video:
    tiles: 1 give 4x4 tokens from 64x64 64x64 64x64
    layout: <fake_token_around_image><global-img>[16]<fake_token_around_image><fake_token_around_image><global-img>[16]<fake_token_around_image>
qwen2_vl:
  tags:
    image: <|vision_start|><|image_pad|><|vision_end|>
    video: <|vision_start|><|video_pad|><|vision_end|>
    label: ''
  host:
    pixel_values: float32 [192, 1176]
    grid: int64 [2]
  50x40 reference:
    tiles: 0 give 3x2 tokens from 84x56
    layout: '<|vision_start|>[6 #376d61f4]<|vision_end|>'
  50x40 native:
    tiles: 0 give 3x2 tokens from 84x56
    layout: '<|vision_start|>[6 #376d61f4]<|vision_end|>'
  330x110 reference:
    tiles: 0 give 12x4 tokens from 336x112
    layout: '<|vision_start|>[48 #a3ab60f1]<|vision_end|>'
  330x110 native:
    tiles: 0 give 12x4 tokens from 336x112
    layout: '<|vision_start|>[48 #a3ab60f1]<|vision_end|>'
  170x450 reference:
    tiles: 0 give 6x16 tokens from 168x448
    layout: '<|vision_start|>[96 #babf073c]<|vision_end|>'
  170x450 native:
    tiles: 0 give 6x16 tokens from 168x448
    layout: '<|vision_start|>[96 #babf073c]<|vision_end|>'
  video:
    tiles: 0 give 2x2 tokens from 56x56
    layout: '<|vision_start|>[8 #914f1d9e]<|vision_end|>'
qwen2_5_vl:
  tags:
    image: <|vision_start|><|image_pad|><|vision_end|>
    video: <|vision_start|><|video_pad|><|vision_end|>
    label: ''
  host:
    pixel_values: float32 [192, 1176]
    grid: int64 [2]
  50x40 reference:
    tiles: 0 give 3x2 tokens from 84x56
    layout: '<|vision_start|>[6 #376d61f4]<|vision_end|>'
  50x40 native:
    tiles: 0 give 3x2 tokens from 84x56
    layout: '<|vision_start|>[6 #376d61f4]<|vision_end|>'
  330x110 reference:
    tiles: 0 give 12x4 tokens from 336x112
    layout: '<|vision_start|>[48 #a3ab60f1]<|vision_end|>'
  330x110 native:
    tiles: 0 give 12x4 tokens from 336x112
    layout: '<|vision_start|>[48 #a3ab60f1]<|vision_end|>'
  170x450 reference:
    tiles: 0 give 6x16 tokens from 168x448
    layout: '<|vision_start|>[96 #babf073c]<|vision_end|>'
  170x450 native:
    tiles: 0 give 6x16 tokens from 168x448
    layout: '<|vision_start|>[96 #babf073c]<|vision_end|>'
  video:
    tiles: 0 give 2x2 tokens from 56x56
    layout: '<|vision_start|>[8 #5fa06dbd]<|vision_end|>'
gemma3:
  tags:
    image: <start_of_image>
    video: ''
    label: ''
  host:
    pixel_values: float32 [1, 3, 64, 64]
  50x40 reference:
    tiles: 0 give 4x4 tokens from 0x0 50x40 64x64 0x0 64x64 64x64
    layout: '


      <start_of_image>[16]<end_of_image>


      '
  50x40 native:
    tiles: 0 give 4x4 tokens from 0x0 50x40 64x64 0x0 64x64 64x64
    layout: '


      <start_of_image>[16]<end_of_image>


      '
  330x110 reference:
    tiles: 0 give 4x4 tokens from 0x0 330x110 64x64 0x0 64x64 64x64
    layout: '


      <start_of_image>[16]<end_of_image>


      '
  330x110 native:
    tiles: 0 give 4x4 tokens from 0x0 330x110 64x64 0x0 64x64 64x64
    layout: '


      <start_of_image>[16]<end_of_image>


      '
  170x450 reference:
    tiles: 0 give 4x4 tokens from 0x0 170x450 64x64 0x0 64x64 64x64
    layout: '


      <start_of_image>[16]<end_of_image>


      '
  170x450 native:
    tiles: 0 give 4x4 tokens from 0x0 170x450 64x64 0x0 64x64 64x64
    layout: '


      <start_of_image>[16]<end_of_image>


      '
  pan and scan:
    tiles: 0 give 4x4 tokens from 0x0 330x110 64x64 0x0 64x64 64x64; 0 give 4x4 tokens from 0x0 110x110 64x64 0x0 64x64 64x64; 0 give 4x4 tokens from 110x0 110x110 64x64 0x0 64x64 64x64; 0 give 4x4 tokens from 220x0 110x110 64x64 0x0 64x64 64x64
    layout: "Here is the original image \n\n<start_of_image>[16]<end_of_image>\n\n and here are some crops to help you see better \n\n<start_of_image>[16]<end_of_image>\n\n \n\n<start_of_image>[16]<end_of_image>\n\n \n\n<start_of_image>[16]<end_of_image>\n\n"
  video:
    tiles: 0 give 4x4 tokens from 0x0 60x60 64x64 0x0 64x64 64x64
    layout: '


      <start_of_image>[16]<end_of_image>




      <start_of_image>[16]<end_of_image>


      '
glm_edge_v:
  tags:
    image: <|begin_of_image|>
    video: ''
    label: ''
  host:
    pixel_values: float32 [1, 3, 64, 64]
  50x40 reference:
    tiles: 0 give 4x4 tokens from 0x0 50x40 64x51 0x0 64x64 64x64
    layout: '[18]'
    order: '18 rows #5948796b'
  50x40 native:
    tiles: 0 give 4x4 tokens from 0x0 50x40 64x51 0x0 64x64 64x64
    layout: '[18]'
    order: '18 rows #5948796b'
  330x110 reference:
    tiles: 0 give 4x4 tokens from 0x0 330x110 64x21 0x0 64x64 64x64
    layout: '[18]'
    order: '18 rows #5948796b'
  330x110 native:
    tiles: 0 give 4x4 tokens from 0x0 330x110 64x21 0x0 64x64 64x64
    layout: '[18]'
    order: '18 rows #5948796b'
  170x450 reference:
    tiles: 0 give 4x4 tokens from 0x0 170x450 24x64 0x0 64x64 64x64
    layout: '[18]'
    order: '18 rows #5948796b'
  170x450 native:
    tiles: 0 give 4x4 tokens from 0x0 170x450 24x64 0x0 64x64 64x64
    layout: '[18]'
    order: '18 rows #5948796b'
  video:
    tiles: 0 give 4x4 tokens from 0x0 60x60 64x64 0x0 64x64 64x64
    layout: '[36]'
    order: '18 rows #5948796b'
llava:
  tags:
    image: <image>
    video: ''
    label: ''
  host:
    pixel_values: float32 [1, 3, 64, 64]
  50x40 reference:
    tiles: 0 give 8x8 tokens from 0x0 50x40 80x64 8x0 64x64 64x64
    layout: '[64]'
  50x40 native:
    tiles: 0 give 8x8 tokens from 0x0 50x40 80x64 8x0 64x64 64x64
    layout: '[64]'
  330x110 reference:
    tiles: 0 give 8x8 tokens from 0x0 330x110 192x64 64x0 64x64 64x64
    layout: '[64]'
  330x110 native:
    tiles: 0 give 8x8 tokens from 0x0 330x110 192x64 64x0 64x64 64x64
    layout: '[64]'
  170x450 reference:
    tiles: 0 give 8x8 tokens from 0x0 170x450 64x169 0x52 64x64 64x64
    layout: '[64]'
  170x450 native:
    tiles: 0 give 8x8 tokens from 0x0 170x450 64x169 0x52 64x64 64x64
    layout: '[64]'
  video:
    tiles: 0 give 8x8 tokens from 0x0 60x60 64x64 0x0 64x64 64x64
    layout: '[128]'
llava_next:
  tags:
    image: <image>
    video: ''
    label: ''
  host:
    pixel_values: float32 [1, 3, 64, 64]
  50x40 reference:
    tiles: 0 give 8x8 tokens from 0x0 50x40 64x64 0x0 64x64 64x64; 0,1 give 8x8 tokens from 0x0 50x40 80x64 -24x0 128x64 64x64
    layout: '[152]'
    order: '152 rows #b5b65563'
  50x40 native:
    tiles: 0 give 8x8 tokens from 0x0 50x40 64x64 0x0 64x64 64x64
    layout: '[65]'
    order: '65 rows #c17d5a38'
  330x110 reference:
    tiles: 0 give 8x8 tokens from 0x0 330x110 64x64 0x0 64x64 64x64; 0,1,2 give 8x8 tokens from 0x0 330x110 192x64 0x0 192x64 64x64
    layout: '[264]'
    order: '264 rows #5f6a6c0b'
  330x110 native:
    tiles: 0 give 8x8 tokens from 0x0 330x110 64x64 0x0 64x64 64x64; 0,1,2 give 8x8 tokens from 0x0 330x110 192x64 0x0 192x64 64x64
    layout: '[264]'
    order: '264 rows #5f6a6c0b'
  170x450 reference:
    tiles: 0 give 8x8 tokens from 0x0 170x450 64x64 0x0 64x64 64x64; 0,1,2 give 8x8 tokens from 0x0 170x450 64x170 0x-11 64x192 64x64
    layout: '[262]'
    order: '262 rows #7fee2e34'
  170x450 native:
    tiles: 0 give 8x8 tokens from 0x0 170x450 64x64 0x0 64x64 64x64; 0,1,2 give 8x8 tokens from 0x0 170x450 64x170 0x-11 64x192 64x64
    layout: '[262]'
    order: '262 rows #7fee2e34'
  video:
    tiles: 0 give 8x8 tokens from 0x0 60x60 64x64 0x0 64x64 64x64
    layout: '[130]'
    order: '65 rows #c17d5a38'
granite-vision:
  tags:
    image: <image>
    video: ''
    label: ''
  host:
    pixel_values: float32 [1, 3, 64, 64]
  50x40 reference:
    tiles: 0 give 7x7 tokens from 0x0 50x40 64x64 0x0 64x64 64x64; 0,1 give 7x7 tokens from 0x0 50x40 80x64 -24x0 128x64 64x64
    layout: '[112]'
    order: '112 rows #e5d9680e'
  50x40 native:
    tiles: 0 give 7x7 tokens from 0x0 50x40 64x64 0x0 64x64 64x64
    layout: '[50]'
    order: '50 rows #69d1813c'
  330x110 reference:
    tiles: 0 give 7x7 tokens from 0x0 330x110 64x64 0x0 64x64 64x64; 0,1,2 give 7x7 tokens from 0x0 330x110 192x64 0x0 192x64 64x64
    layout: '[203]'
    order: '203 rows #b5a72a16'
  330x110 native:
    tiles: 0 give 7x7 tokens from 0x0 330x110 64x64 0x0 64x64 64x64; 0,1,2 give 7x7 tokens from 0x0 330x110 192x64 0x0 192x64 64x64
    layout: '[203]'
    order: '203 rows #b5a72a16'
  170x450 reference:
    tiles: 0 give 7x7 tokens from 0x0 170x450 64x64 0x0 64x64 64x64; 0,1,2 give 7x7 tokens from 0x0 170x450 64x170 0x-11 64x192 64x64
    layout: '[201]'
    order: '201 rows #ea554247'
  170x450 native:
    tiles: 0 give 7x7 tokens from 0x0 170x450 64x64 0x0 64x64 64x64; 0,1,2 give 7x7 tokens from 0x0 170x450 64x170 0x-11 64x192 64x64
    layout: '[201]'
    order: '201 rows #ea554247'
  video:
    tiles: 0 give 7x7 tokens from 0x0 60x60 64x64 0x0 64x64 64x64
    layout: '[100]'
    order: '50 rows #69d1813c'
minicpmv-2.5:
  tags:
    image: (<image>./</image>)
    video: ''
    label: ''
  host:
    pixel_values: float32 [1, 3, 32, 112]
  50x40 reference:
    tiles: 0 give 6x1 tokens from 0x0 50x40 72x56 0x0 72x56 72x56
    layout: <image>[6]</image>
  50x40 native:
    tiles: 0 give 6x1 tokens from 0x0 50x40 72x56 0x0 72x56 72x56
    layout: <image>[6]</image>
  330x110 reference:
    tiles: 0 give 6x1 tokens from 0x0 330x110 112x32 0x0 112x32 112x32; 0,1,2,3,4,5,6,7 give 6x1 tokens from 0x0 330x110 320x96 0x0 320x96 80x48
    layout: '<image>[6]</image><slice><image>[6]</image><image>[6]</image><image>[6]</image><image>[6]</image>

      <image>[6]</image><image>[6]</image><image>[6]</image><image>[6]</image></slice>'
  330x110 native:
    tiles: 0 give 6x1 tokens from 0x0 330x110 112x32 0x0 112x32 112x32; 0,1,2,3,4,5,6,7 give 6x1 tokens from 0x0 330x110 320x96 0x0 320x96 80x48
    layout: '<image>[6]</image><slice><image>[6]</image><image>[6]</image><image>[6]</image><image>[6]</image>

      <image>[6]</image><image>[6]</image><image>[6]</image><image>[6]</image></slice>'
  170x450 reference:
    tiles: 0 give 6x1 tokens from 0x0 170x450 40x104 0x0 40x104 40x104; 0,1,2,3,4,5,6,7 give 6x1 tokens from 0x0 170x450 112x288 0x0 112x288 56x72
    layout: '<image>[6]</image><slice><image>[6]</image><image>[6]</image>

      <image>[6]</image><image>[6]</image>

      <image>[6]</image><image>[6]</image>

      <image>[6]</image><image>[6]</image></slice>'
  170x450 native:
    tiles: 0 give 6x1 tokens from 0x0 170x450 40x104 0x0 40x104 40x104; 0,1,2,3,4,5,6,7 give 6x1 tokens from 0x0 170x450 112x288 0x0 112x288 56x72
    layout: '<image>[6]</image><slice><image>[6]</image><image>[6]</image>

      <image>[6]</image><image>[6]</image>

      <image>[6]</image><image>[6]</image>

      <image>[6]</image><image>[6]</image></slice>'
  video:
    tiles: 0 give 6x1 tokens from 0x0 60x60 64x64 0x0 64x64 64x64
    layout: '<image>[6]</image>

      <image>[6]</image>'
minicpmv-2.6:
  tags:
    image: (<image>./</image>)
    video: ''
    label: <image_id>1</image_id>
  host:
    pixel_values: float32 [1, 3, 32, 112]
  50x40 reference:
    tiles: 0 give 6x1 tokens from 0x0 50x40 72x56 0x0 72x56 72x56
    layout: <image>[6]</image>
  50x40 native:
    tiles: 0 give 6x1 tokens from 0x0 50x40 72x56 0x0 72x56 72x56
    layout: <image>[6]</image>
  330x110 reference:
    tiles: 0 give 6x1 tokens from 0x0 330x110 112x32 0x0 112x32 112x32; 0,1,2,3,4,5,6,7 give 6x1 tokens from 0x0 330x110 320x96 0x0 320x96 80x48
    layout: '<image>[6]</image><slice>[6]</slice><slice>[6]</slice><slice>[6]</slice><slice>[6]</slice>

      <slice>[6]</slice><slice>[6]</slice><slice>[6]</slice><slice>[6]</slice>'
  330x110 native:
    tiles: 0 give 6x1 tokens from 0x0 330x110 112x32 0x0 112x32 112x32; 0,1,2,3,4,5,6,7 give 6x1 tokens from 0x0 330x110 320x96 0x0 320x96 80x48
    layout: '<image>[6]</image><slice>[6]</slice><slice>[6]</slice><slice>[6]</slice><slice>[6]</slice>

      <slice>[6]</slice><slice>[6]</slice><slice>[6]</slice><slice>[6]</slice>'
  170x450 reference:
    tiles: 0 give 6x1 tokens from 0x0 170x450 40x104 0x0 40x104 40x104; 0,1,2,3,4,5,6,7 give 6x1 tokens from 0x0 170x450 112x288 0x0 112x288 56x72
    layout: '<image>[6]</image><slice>[6]</slice><slice>[6]</slice>

      <slice>[6]</slice><slice>[6]</slice>

      <slice>[6]</slice><slice>[6]</slice>

      <slice>[6]</slice><slice>[6]</slice>'
  170x450 native:
    tiles: 0 give 6x1 tokens from 0x0 170x450 40x104 0x0 40x104 40x104; 0,1,2,3,4,5,6,7 give 6x1 tokens from 0x0 170x450 112x288 0x0 112x288 56x72
    layout: '<image>[6]</image><slice>[6]</slice><slice>[6]</slice>

      <slice>[6]</slice><slice>[6]</slice>

      <slice>[6]</slice><slice>[6]</slice>

      <slice>[6]</slice><slice>[6]</slice>'
  video:
    tiles: 0 give 6x1 tokens from 0x0 60x60 64x64 0x0 64x64 64x64
    layout: '<image>[6]</image>

      <image>[6]</image>'
phi3_v:
  tags:
    image: <|image_{}|>
    video: ''
    label: ''
  host:
    pixel_values: float32 [1, 3, 64, 64]
  50x40 reference:
    tiles: 0,1,2,3,4 give 4x4 tokens from 0x0 50x40 128x102 0x-13 128x128 64x64
    layout: '[93]<s>'
    order: '93 rows #8f88593a'
  50x40 native:
    tiles: 0,1 give 4x4 tokens from 0x0 50x40 64x51 0x-6 64x64 64x64
    layout: '[41]<s>'
    order: '41 rows #816069a0'
  330x110 reference:
    tiles: 0,1,2,3 give 4x4 tokens from 0x0 330x110 192x64 0x0 192x64 64x64
    layout: '[73]<s>'
    order: '73 rows #1bc4bbec'
  330x110 native:
    tiles: 0,1,2,3 give 4x4 tokens from 0x0 330x110 192x64 0x0 192x64 64x64
    layout: '[73]<s>'
    order: '73 rows #1bc4bbec'
  170x450 reference:
    tiles: 0,1,2,3,4,5,6 give 4x4 tokens from 0x0 170x450 72x192 -28x0 128x192 64x64
    layout: '[129]<s>'
    order: '129 rows #12d73578'
  170x450 native:
    tiles: 0,1,2,3,4,5,6 give 4x4 tokens from 0x0 170x450 72x192 -28x0 128x192 64x64
    layout: '[129]<s>'
    order: '129 rows #12d73578'
  video:
    tiles: 0,1 give 4x4 tokens from 0x0 60x60 64x64 0x0 64x64 64x64
    layout: '[41]<s>[41]<s>'
    order: '41 rows #816069a0'
phi4_multimodal:
  tags:
    image: <|image_{}|>
    video: ''
    audio: <|audio_{}|>
    label: ''
  host:
    pixel_values: float32 [1, 3, 64, 64]
  50x40 reference:
    tiles: 0 give 4x4 tokens from 64x51 0x0 64x64 64x56; 1 give 4x4 tokens from 64x51 0x0 64x64 64x64
    layout: '[41]'
    order: '41 rows #816069a0'
  50x40 native:
    tiles: 0 give 4x4 tokens from 64x51 0x0 64x64 64x56; 1 give 4x4 tokens from 64x51 0x0 64x64 64x64
    layout: '[41]'
    order: '41 rows #816069a0'
  330x110 reference:
    tiles: 0,1,2,3 give 4x4 tokens from 192x64 0x0 192x64 64x64
    layout: '[73]'
    order: '73 rows #1bc4bbec'
  330x110 native:
    tiles: 0,1,2,3 give 4x4 tokens from 192x64 0x0 192x64 64x64
    layout: '[73]'
    order: '73 rows #1bc4bbec'
  170x450 reference:
    tiles: 0,1 give 4x4 tokens from 64x169 0x0 64x192 64x64; 2 give 4x3 tokens from 64x169 0x0 64x192 64x48; 3 give 4x4 tokens from 64x169 0x0 64x192 64x64
    layout: '[76]'
    order: '76 rows #6c13e292'
  170x450 native:
    tiles: 0,1 give 4x4 tokens from 64x169 0x0 64x192 64x64; 2 give 4x3 tokens from 64x169 0x0 64x192 64x48; 3 give 4x4 tokens from 64x169 0x0 64x192 64x64
    layout: '[76]'
    order: '76 rows #6c13e292'
  video:
    tiles: 0,1 give 4x4 tokens from 64x64 0x0 64x64 64x64
    layout: '[82]'
    order: '41 rows #816069a0'
  audio:
    83 s: '[[0, 640240, 0, 500], [638720, 1280240, 1, 500], [1278720, 1328000, 1, 38]]'
pixtral:
  tags:
    image: '[IMG]'
    video: ''
    label: ''
  host:
    pixel_values: float32 [24, 768]
    grid: int64 [2]
  50x40 reference:
    tiles: 0 give 4x3 tokens from 64x48
    layout: '[4][IMG_BREAK][4][IMG_BREAK][4][IMG_END]'
  50x40 native:
    tiles: 0 give 4x3 tokens from 64x48
    layout: '[4][IMG_BREAK][4][IMG_BREAK][4][IMG_END]'
  330x110 reference:
    tiles: 0 give 8x3 tokens from 128x48
    layout: '[8][IMG_BREAK][8][IMG_BREAK][8][IMG_END]'
  330x110 native:
    tiles: 0 give 8x3 tokens from 128x48
    layout: '[8][IMG_BREAK][8][IMG_BREAK][8][IMG_END]'
  170x450 reference:
    tiles: 0 give 3x8 tokens from 48x128
    layout: '[3][IMG_BREAK][3][IMG_BREAK][3][IMG_BREAK][3][IMG_BREAK][3][IMG_BREAK][3][IMG_BREAK][3][IMG_BREAK][3][IMG_END]'
  170x450 native:
    tiles: 0 give 3x8 tokens from 48x128
    layout: '[3][IMG_BREAK][3][IMG_BREAK][3][IMG_BREAK][3][IMG_BREAK][3][IMG_BREAK][3][IMG_BREAK][3][IMG_BREAK][3][IMG_END]'
  video:
    tiles: 0 give 4x4 tokens from 64x64
    layout: '[4][IMG_BREAK][4][IMG_BREAK][4][IMG_BREAK][4][IMG_END][4][IMG_BREAK][4][IMG_BREAK][4][IMG_BREAK][4][IMG_END]'
mistral3:
  tags:
    image: '[IMG]'
    video: ''
    label: ''
  host:
    pixel_values: float32 [96, 192]
    grid: int64 [2]
  50x40 reference:
    tiles: 0 give 4x3 tokens from 64x48
    layout: '[4][IMG_BREAK][4][IMG_BREAK][4][IMG_END]'
  50x40 native:
    tiles: 0 give 4x3 tokens from 64x48
    layout: '[4][IMG_BREAK][4][IMG_BREAK][4][IMG_END]'
  330x110 reference:
    tiles: 0 give 8x3 tokens from 128x48
    layout: '[8][IMG_BREAK][8][IMG_BREAK][8][IMG_END]'
  330x110 native:
    tiles: 0 give 8x3 tokens from 128x48
    layout: '[8][IMG_BREAK][8][IMG_BREAK][8][IMG_END]'
  170x450 reference:
    tiles: 0 give 3x8 tokens from 48x128
    layout: '[3][IMG_BREAK][3][IMG_BREAK][3][IMG_BREAK][3][IMG_BREAK][3][IMG_BREAK][3][IMG_BREAK][3][IMG_BREAK][3][IMG_END]'
  170x450 native:
    tiles: 0 give 3x8 tokens from 48x128
    layout: '[3][IMG_BREAK][3][IMG_BREAK][3][IMG_BREAK][3][IMG_BREAK][3][IMG_BREAK][3][IMG_BREAK][3][IMG_BREAK][3][IMG_END]'
  video:
    tiles: 0 give 4x4 tokens from 64x64
    layout: '[4][IMG_BREAK][4][IMG_BREAK][4][IMG_BREAK][4][IMG_END][4][IMG_BREAK][4][IMG_BREAK][4][IMG_BREAK][4][IMG_END]'
qwen3_vl:
  tags:
    image: <|vision_start|><|image_pad|><|vision_end|>
    video: <|vision_start|><|video_pad|><|vision_end|>
    label: ''
  host:
    pixel_values: float32 [120, 1536]
    grid: int64 [2]
  50x40 reference:
    tiles: 0 give 3x2 tokens from 96x64
    layout: '<|vision_start|>[6 #376d61f4]<|vision_end|>'
  50x40 native:
    tiles: 0 give 3x2 tokens from 96x64
    layout: '<|vision_start|>[6 #376d61f4]<|vision_end|>'
  330x110 reference:
    tiles: 0 give 10x3 tokens from 320x96
    layout: '<|vision_start|>[30 #cd1f7f91]<|vision_end|>'
  330x110 native:
    tiles: 0 give 10x3 tokens from 320x96
    layout: '<|vision_start|>[30 #cd1f7f91]<|vision_end|>'
  170x450 reference:
    tiles: 0 give 5x14 tokens from 160x448
    layout: '<|vision_start|>[70 #26e63217]<|vision_end|>'
  170x450 native:
    tiles: 0 give 5x14 tokens from 160x448
    layout: '<|vision_start|>[70 #26e63217]<|vision_end|>'
  video:
    tiles: 0 give 2x2 tokens from 64x64
    layout: '<0.8 seconds><|vision_start|>[4 #658e7e8c]<|vision_end|><3.8 seconds><|vision_start|>[4 #658e7e8c]<|vision_end|>'
yi_vl:
  tags:
    image: <image_placeholder>
    video: ''
    label: ''
  host:
    pixel_values: float32 [1, 3, 64, 64]
  50x40 reference:
    tiles: 0 give 8x8 tokens from 0x-5 50x50 64x64 0x0 64x64 64x64
    layout: '[64]'
  50x40 native:
    tiles: 0 give 8x8 tokens from 0x-5 50x50 64x64 0x0 64x64 64x64
    layout: '[64]'
  330x110 reference:
    tiles: 0 give 8x8 tokens from 0x-110 330x330 64x64 0x0 64x64 64x64
    layout: '[64]'
  330x110 native:
    tiles: 0 give 8x8 tokens from 0x-110 330x330 64x64 0x0 64x64 64x64
    layout: '[64]'
  170x450 reference:
    tiles: 0 give 8x8 tokens from -140x0 450x450 64x64 0x0 64x64 64x64
    layout: '[64]'
  170x450 native:
    tiles: 0 give 8x8 tokens from -140x0 450x450 64x64 0x0 64x64 64x64
    layout: '[64]'
  video:
    tiles: 0 give 8x8 tokens from 0x0 60x60 64x64 0x0 64x64 64x64
    layout: '[128]'
gemma4:
  tags:
    image: <|image|>
    video: ''
    label: ''
  host:
    pixel_values: float32 [504, 48]
    grid: int64 [2]
  50x40 reference:
    tiles: 0 give 9x7 tokens from 108x84
    layout: <|image>[63]<image|>
  50x40 native:
    tiles: 0 give 9x7 tokens from 108x84
    layout: <|image>[63]<image|>
  330x110 reference:
    tiles: 0 give 14x4 tokens from 168x48
    layout: <|image>[56]<image|>
  330x110 native:
    tiles: 0 give 14x4 tokens from 168x48
    layout: <|image>[56]<image|>
  170x450 reference:
    tiles: 0 give 5x13 tokens from 60x156
    layout: <|image>[65]<image|>
  170x450 native:
    tiles: 0 give 5x13 tokens from 60x156
    layout: <|image>[65]<image|>
  video:
    tiles: 0 give 8x8 tokens from 96x96
    layout: <|image>[64]<image|><|image>[64]<image|>
gemma4-moe:
  tags:
    image: <|image|>
    video: ''
    label: ''
  host:
    pixel_values: float32 [504, 48]
    grid: int64 [2]
  50x40 reference:
    tiles: 0 give 9x7 tokens from 108x84
    layout: <|image>[63]<image|>
  50x40 native:
    tiles: 0 give 9x7 tokens from 108x84
    layout: <|image>[63]<image|>
  330x110 reference:
    tiles: 0 give 14x4 tokens from 168x48
    layout: <|image>[56]<image|>
  330x110 native:
    tiles: 0 give 14x4 tokens from 168x48
    layout: <|image>[56]<image|>
  170x450 reference:
    tiles: 0 give 5x13 tokens from 60x156
    layout: <|image>[65]<image|>
  170x450 native:
    tiles: 0 give 5x13 tokens from 60x156
    layout: <|image>[65]<image|>
  video:
    tiles: 0 give 8x8 tokens from 96x96
    layout: <|image>[64]<image|><|image>[64]<image|>
lfm2_vl:
  tags:
    image: <image>
    video: ''
    label: ''
  host:
    pixel_values: float32 [64, 192]
    grid: int64 [2]
  50x40 reference:
    tiles: 0 give 3x2 tokens from 48x32 48x32
    layout: <|image_start|>[6]<|image_end|>
  50x40 native:
    tiles: 0 give 3x2 tokens from 48x32 48x32
    layout: <|image_start|>[6]<|image_end|>
  330x110 reference:
    tiles: 0,1,2 give 4x4 tokens from 192x64 64x64; 0 give 9x3 tokens from 144x48 144x48
    layout: <|image_start|><|img_row_1_col_1|>[16]<|img_row_1_col_2|>[16]<|img_row_1_col_3|>[16]<|img_thumbnail|>[27]<|image_end|>
  330x110 native:
    tiles: 0,1,2 give 4x4 tokens from 192x64 64x64; 0 give 9x3 tokens from 144x48 144x48
    layout: <|image_start|><|img_row_1_col_1|>[16]<|img_row_1_col_2|>[16]<|img_row_1_col_3|>[16]<|img_thumbnail|>[27]<|image_end|>
  170x450 reference:
    tiles: 0,1,2 give 4x4 tokens from 64x192 64x64; 0 give 3x9 tokens from 48x144 48x144
    layout: <|image_start|><|img_row_1_col_1|>[16]<|img_row_2_col_1|>[16]<|img_row_3_col_1|>[16]<|img_thumbnail|>[27]<|image_end|>
  170x450 native:
    tiles: 0,1,2 give 4x4 tokens from 64x192 64x64; 0 give 3x9 tokens from 48x144 48x144
    layout: <|image_start|><|img_row_1_col_1|>[16]<|img_row_2_col_1|>[16]<|img_row_3_col_1|>[16]<|img_thumbnail|>[27]<|image_end|>
  video:
    tiles: 0 give 4x4 tokens from 64x64 64x64
    layout: <|image_start|>[16]<|image_end|><|image_start|>[16]<|image_end|>
paddleocr_vl:
  tags:
    image: <|IMAGE_START|><|IMAGE_PLACEHOLDER|><|IMAGE_END|>
    video: ''
    label: ''
  host:
    pixel_values: float32 [192, 588]
    grid: int64 [2]
  50x40 reference:
    tiles: 0 give 4x3 tokens from 112x84
    layout: '<|IMAGE_START|>[12 #e7cec7cb]<|IMAGE_END|>'
  50x40 native:
    tiles: 0 give 4x3 tokens from 112x84
    layout: '<|IMAGE_START|>[12 #e7cec7cb]<|IMAGE_END|>'
  330x110 reference:
    tiles: 0 give 12x4 tokens from 336x112
    layout: '<|IMAGE_START|>[48 #a3ab60f1]<|IMAGE_END|>'
  330x110 native:
    tiles: 0 give 12x4 tokens from 336x112
    layout: '<|IMAGE_START|>[48 #a3ab60f1]<|IMAGE_END|>'
  170x450 reference:
    tiles: 0 give 6x16 tokens from 168x448
    layout: '<|IMAGE_START|>[96 #babf073c]<|IMAGE_END|>'
  170x450 native:
    tiles: 0 give 6x16 tokens from 168x448
    layout: '<|IMAGE_START|>[96 #babf073c]<|IMAGE_END|>'
  video:
    tiles: 0 give 3x3 tokens from 84x84
    layout: '<|IMAGE_START|>[9 #15b7df26]<|IMAGE_END|><|IMAGE_START|>[9 #15b7df26]<|IMAGE_END|>'
glm_ocr:
  tags:
    image: <|begin_of_image|><|image|><|end_of_image|>
    video: ''
    label: ''
  host:
    pixel_values: float32 [192, 1176]
    grid: int64 [2]
  50x40 reference:
    tiles: 0 give 3x2 tokens from 84x56
    layout: '<|begin_of_image|>[6 #376d61f4]<|end_of_image|>'
  50x40 native:
    tiles: 0 give 3x2 tokens from 84x56
    layout: '<|begin_of_image|>[6 #376d61f4]<|end_of_image|>'
  330x110 reference:
    tiles: 0 give 12x4 tokens from 336x112
    layout: '<|begin_of_image|>[48 #a3ab60f1]<|end_of_image|>'
  330x110 native:
    tiles: 0 give 12x4 tokens from 336x112
    layout: '<|begin_of_image|>[48 #a3ab60f1]<|end_of_image|>'
  170x450 reference:
    tiles: 0 give 4x13 tokens from 112x364
    layout: '<|begin_of_image|>[52 #b87d90b6]<|end_of_image|>'
  170x450 native:
    tiles: 0 give 4x13 tokens from 112x364
    layout: '<|begin_of_image|>[52 #b87d90b6]<|end_of_image|>'
  video:
    tiles: 0 give 2x2 tokens from 56x56
    layout: '<|begin_of_image|>[4 #658e7e8c]<|end_of_image|><|begin_of_image|>[4 #658e7e8c]<|end_of_image|>'
qwen3_vl_moe:
  tags:
    image: <|vision_start|><|image_pad|><|vision_end|>
    video: <|vision_start|><|video_pad|><|vision_end|>
    label: ''
  host:
    pixel_values: float32 [120, 1536]
    grid: int64 [2]
  50x40 reference:
    tiles: 0 give 3x2 tokens from 96x64
    layout: '<|vision_start|>[6 #376d61f4]<|vision_end|>'
  50x40 native:
    tiles: 0 give 3x2 tokens from 96x64
    layout: '<|vision_start|>[6 #376d61f4]<|vision_end|>'
  330x110 reference:
    tiles: 0 give 10x3 tokens from 320x96
    layout: '<|vision_start|>[30 #cd1f7f91]<|vision_end|>'
  330x110 native:
    tiles: 0 give 10x3 tokens from 320x96
    layout: '<|vision_start|>[30 #cd1f7f91]<|vision_end|>'
  170x450 reference:
    tiles: 0 give 5x14 tokens from 160x448
    layout: '<|vision_start|>[70 #26e63217]<|vision_end|>'
  170x450 native:
    tiles: 0 give 5x14 tokens from 160x448
    layout: '<|vision_start|>[70 #26e63217]<|vision_end|>'
  video:
    tiles: 0 give 2x2 tokens from 64x64
    layout: '<0.8 seconds><|vision_start|>[4 #658e7e8c]<|vision_end|><3.8 seconds><|vision_start|>[4 #658e7e8c]<|vision_end|>'
qwen3_5:
  tags:
    image: <|vision_start|><|image_pad|><|vision_end|>
    video: <|vision_start|><|video_pad|><|vision_end|>
    label: ''
  host:
    pixel_values: float32 [120, 1536]
    grid: int64 [2]
  50x40 reference:
    tiles: 0 give 3x2 tokens from 96x64
    layout: '<|vision_start|>[6 #376d61f4]<|vision_end|>'
  50x40 native:
    tiles: 0 give 3x2 tokens from 96x64
    layout: '<|vision_start|>[6 #376d61f4]<|vision_end|>'
  330x110 reference:
    tiles: 0 give 10x3 tokens from 320x96
    layout: '<|vision_start|>[30 #cd1f7f91]<|vision_end|>'
  330x110 native:
    tiles: 0 give 10x3 tokens from 320x96
    layout: '<|vision_start|>[30 #cd1f7f91]<|vision_end|>'
  170x450 reference:
    tiles: 0 give 5x14 tokens from 160x448
    layout: '<|vision_start|>[70 #26e63217]<|vision_end|>'
  170x450 native:
    tiles: 0 give 5x14 tokens from 160x448
    layout: '<|vision_start|>[70 #26e63217]<|vision_end|>'
  video:
    tiles: 0 give 2x2 tokens from 64x64
    layout: '<0.8 seconds><|vision_start|>[4 #658e7e8c]<|vision_end|><3.8 seconds><|vision_start|>[4 #658e7e8c]<|vision_end|>'
qwen3_5_moe:
  tags:
    image: <|vision_start|><|image_pad|><|vision_end|>
    video: <|vision_start|><|video_pad|><|vision_end|>
    label: ''
  host:
    pixel_values: float32 [120, 1536]
    grid: int64 [2]
  50x40 reference:
    tiles: 0 give 3x2 tokens from 96x64
    layout: '<|vision_start|>[6 #376d61f4]<|vision_end|>'
  50x40 native:
    tiles: 0 give 3x2 tokens from 96x64
    layout: '<|vision_start|>[6 #376d61f4]<|vision_end|>'
  330x110 reference:
    tiles: 0 give 10x3 tokens from 320x96
    layout: '<|vision_start|>[30 #cd1f7f91]<|vision_end|>'
  330x110 native:
    tiles: 0 give 10x3 tokens from 320x96
    layout: '<|vision_start|>[30 #cd1f7f91]<|vision_end|>'
  170x450 reference:
    tiles: 0 give 5x14 tokens from 160x448
    layout: '<|vision_start|>[70 #26e63217]<|vision_end|>'
  170x450 native:
    tiles: 0 give 5x14 tokens from 160x448
    layout: '<|vision_start|>[70 #26e63217]<|vision_end|>'
  video:
    tiles: 0 give 2x2 tokens from 64x64
    layout: '<0.8 seconds><|vision_start|>[4 #658e7e8c]<|vision_end|><3.8 seconds><|vision_start|>[4 #658e7e8c]<|vision_end|>'
gemma4_unified:
  tags:
    image: <|image|>
    video: ''
    label: ''
  host:
    pixel_values: float32 [56, 432]
    grid: int64 [2]
  50x40 reference:
    tiles: 0 give 9x7 tokens from 108x84
    layout: <|image>[63]<image|>
  50x40 native:
    tiles: 0 give 9x7 tokens from 108x84
    layout: <|image>[63]<image|>
  330x110 reference:
    tiles: 0 give 14x4 tokens from 168x48
    layout: <|image>[56]<image|>
  330x110 native:
    tiles: 0 give 14x4 tokens from 168x48
    layout: <|image>[56]<image|>
  170x450 reference:
    tiles: 0 give 5x13 tokens from 60x156
    layout: <|image>[65]<image|>
  170x450 native:
    tiles: 0 give 5x13 tokens from 60x156
    layout: <|image>[65]<image|>
  video:
    tiles: 0 give 8x8 tokens from 96x96
    layout: <|image>[64]<image|><|image>[64]<image|>
