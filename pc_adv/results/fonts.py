"""Drawing names in any script, with the fonts that are installed."""

from functools import cache
from itertools import groupby

from matplotlib import font_manager, rcParams
from matplotlib.figure import Figure
from matplotlib.text import Text


def can_draw(text: str) -> bool:
    """Whether the installed fonts have all of its characters."""
    return all(map(_family_for, text))


def drawable(text: str) -> str:
    """`text`, with each run of characters that no font has as its first code point, such as `[U+6905...]`."""
    runs = ((is_drawn, "".join(run)) for is_drawn, run in groupby(text, can_draw))
    return "".join(run if is_drawn else f"[U+{ord(run[0]):04X}{'...' * (len(run) > 1)}]" for is_drawn, run in runs)


def fit_fonts(figure: Figure) -> None:
    """Give each text the fonts that it needs. Matplotlib would warn, and draw boxes."""
    for text in figure.findobj(Text):
        if not text.get_text().isascii():
            text.set_text(drawable(text.get_text()))
            needed = filter(None, map(_family_for, text.get_text()))
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *needed])))


@cache
def _family_for(character: str) -> str | None:
    usual: str = rcParams["font.family"][0]
    if character.isascii() or _has(font_manager.findfont(font_manager.FontProperties(family=[usual])), character):
        return usual
    # Matplotlib's own Last Resort font has a box for every character.
    upright = (
        font
        for font in font_manager.fontManager.ttflist
        if (font.style, font.weight) == ("normal", 400) and not font.name.startswith("Last Resort")
    )
    return next((font.name for font in upright if _has(font.fname, character)), None)


def _has(file: str, character: str) -> bool:
    try:
        return font_manager.get_font(file).get_char_index(ord(character)) != 0
    except OSError:  # Matplotlib's list outlives a font that is removed.
        return False
