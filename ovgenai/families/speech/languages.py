"""Languages by code or by English name."""

from collections.abc import Collection
from difflib import get_close_matches

from ovgenai.errors import InputError

_TABLE = """
af=afrikaans am=amharic ar=arabic as=assamese az=azerbaijani ba=bashkir be=belarusian bg=bulgarian bn=bengali
bo=tibetan br=breton bs=bosnian ca=catalan cs=czech cy=welsh da=danish de=german el=greek en=english es=spanish
et=estonian eu=basque fa=persian fi=finnish fo=faroese fr=french gl=galician gu=gujarati ha=hausa haw=hawaiian
he=hebrew hi=hindi hr=croatian ht=haitian_creole hu=hungarian hy=armenian id=indonesian is=icelandic it=italian
ja=japanese jw=javanese ka=georgian kk=kazakh km=khmer kn=kannada ko=korean la=latin lb=luxembourgish ln=lingala
lo=lao lt=lithuanian lv=latvian mg=malagasy mi=maori mk=macedonian ml=malayalam mn=mongolian mr=marathi ms=malay
mt=maltese my=myanmar ne=nepali nl=dutch nn=nynorsk no=norwegian oc=occitan pa=punjabi pl=polish ps=pashto
pt=portuguese ro=romanian ru=russian sa=sanskrit sd=sindhi si=sinhala sk=slovak sl=slovenian sn=shona so=somali
sq=albanian sr=serbian su=sundanese sv=swedish sw=swahili ta=tamil te=telugu tg=tajik th=thai tk=turkmen tl=tagalog
tr=turkish tt=tatar uk=ukrainian ur=urdu uz=uzbek vi=vietnamese yi=yiddish yo=yoruba yue=cantonese zh=chinese
"""
NAMES = dict(pair.replace("_", " ").split("=") for pair in _TABLE.split())
CODES = {name: code for code, name in NAMES.items()} | {"mandarin": "zh", "burmese": "my", "jv": "jw", "nb": "no"}


def language_code(given: object, known: Collection[str]) -> str:
    """One of the `known` codes, from "de", "German", "de-AT" or "<|de|>"."""
    text = str(given).strip().lower().removeprefix("<|").removesuffix("|>")
    code = CODES.get(text) or text.replace("_", "-").partition("-")[0]
    code = CODES.get(code, code)
    if code in known:
        return code
    close = get_close_matches(text, [NAMES.get(code, code) for code in known], n=1, cutoff=0.75)
    remedy = f"Did you mean {close[0]!r}?" if close else f"Use one of {', '.join(sorted(known))}, or its English name."
    raise InputError(f"This model does not know the language {given!r}. {remedy}")
