"""Small born-digital PDFs, and the DocTags that a perfect model would write for them."""

import io

import pypdf
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from ovgenai.documents import doctags
from ovgenai.documents.blocks import Sheet

SIDE = 500
"""Points, so that a point is one step of DocTags' grid."""
FIRST = ["The quick brown fox jumps over the lazy dog, then waits by", "the river until the evening comes in 2031."]
SECOND = ["Compare the first image with the second, and tell me what", "happens in the video after 12 seconds."]
ROWS = [("Item", "Count", "Price"), ("Spade", "12", "30.50"), ("Rake", "7", "1,118")]
LINES = [
    (50, 60, "Garden report"),
    *((50, 100 + 12 * row, line) for row, line in enumerate(FIRST)),
    *((50 + 100 * column, 160 + 14 * row, cell) for row, cells in enumerate(ROWS) for column, cell in enumerate(cells)),
    *((50, 400 + 12 * row, line) for row, line in enumerate(SECOND)),
]
"""The left, the baseline from the top, and the text."""


def tagged(label, box, content):
    return f"<{label}>{''.join(f'<loc_{side}>' for side in box)}{content}</{label}>\n"


HEADING = tagged("section_header_level_1", (50, 50, 150, 63), "Garden report")
PARAGRAPH = tagged("text", (50, 90, 400, 115), " ".join(FIRST))
CELLS = "".join("".join(f"<{'fcel' if at else 'ched'}>{cell}" for cell in row) + "<nl>" for at, row in enumerate(ROWS))
TABLE = tagged("otsl", (50, 150, 300, 191), CELLS)
FIGURE = tagged("picture", (100, 250, 200, 300), "")
LAST = tagged("text", (50, 390, 400, 415), " ".join(SECOND))
DOCTAGS = f"<doctag>{HEADING}{PARAGRAPH}{TABLE}{FIGURE}{LAST}</doctag>"


def sheets(markup):
    return [Sheet(1, (SIDE, SIDE), tuple(doctags.read(markup)))]


def pdf(*pages, password=None, change=None, drawing="1 0 0 rg 100 200 100 50 re f", finish=None):
    """Each page is a list like `LINES`, and has a red rectangle where `FIGURE` says, or another `drawing`.

    A line may have a fourth item, the operators before it. `change` may edit each page, and `finish` the file.
    """
    writer, name = pypdf.PdfWriter(), NameObject
    faces = {"/F": "/Helvetica", "/B": "/Helvetica-Bold", "/I": "/Times-Italic", "/C": "/Courier"}
    font = {name("/Type"): name("/Font"), name("/Subtype"): name("/Type1")}
    for lines in pages or [LINES]:
        page, stream = writer.add_blank_page(SIDE, SIDE), DecodedStreamObject()
        fonts = {name(key): DictionaryObject(font | {name("/BaseFont"): name(face)}) for key, face in faces.items()}
        page[name("/Resources")] = DictionaryObject({name("/Font"): DictionaryObject(fonts)})
        shown = "".join(
            f"q BT /F 10 Tf {''.join(state)} {left} {SIDE - top} Td ({text}) Tj ET Q\n"
            for left, top, text, *state in lines
        )
        stream.set_data(f"{shown}{drawing}".encode())
        page.replace_contents(stream)
        if change:
            change(page)
    if finish:
        finish(writer)
    if password:
        writer.encrypt(password)
    writer.write(file := io.BytesIO())
    return file.getvalue()
