"""To be written."""


class TranslationPipeline:
    pass
