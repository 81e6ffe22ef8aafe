"""XML parsing into elements with line numbers."""

from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

from jaxdet.core.errors import FileError
from jaxdet.io.files import read_text

MAX_BYTES = 16 << 20
MAX_DEPTH = 20


@dataclass
class Element:
    """An XML element, with its line number.

    `tag` is in lower case, without a namespace's prefix, and `text` is stripped.
    """

    tag: str
    line: int
    text: str = ""
    children: list["Element"] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)

    def find_all(self, tag: str) -> list["Element"]:
        return [child for child in self.children if child.tag == tag]

    def __getitem__(self, tag: str) -> "Element":
        """Return the first such child, or else an empty one."""
        return next((child for child in self.children if child.tag == tag), Element(tag, self.line))


def read_xml(path: Path, max_bytes: int = MAX_BYTES) -> Element:
    """Parse an XML file.

    Bytes that are not UTF-8, as in a comment or a tool's paths, become U+FFFD.
    """
    document = read_text(path, max_bytes, errors="replace")
    if "\0" in document[:4]:
        raise FileError(path, "not UTF-8 text; save it as UTF-8", 1)
    text = document.lstrip()  # <?xml must come first
    leading_line_count = document.count("\n", 0, len(document) - len(text))
    parser = expat.ParserCreate()
    if not text:
        raise FileError(path, "is empty")
    open_elements: list[tuple[Element, list[str]]] = [(Element("", 0), [])]

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        element = Element(
            tag.rpartition(":")[2].lower(), leading_line_count + parser.CurrentLineNumber
        )
        element.attributes = attributes
        if len(open_elements) > MAX_DEPTH:
            raise FileError(path, f"nested more than {MAX_DEPTH} levels deep", element.line)
        open_elements[-1][0].children.append(element)
        open_elements.append((element, []))

    def end_element(_: str) -> None:
        element, text_chunks = open_elements.pop()
        element.text = "".join(text_chunks).strip()

    def refuse_entity(*_: object) -> None:
        raise FileError(
            path, "entities are not read", leading_line_count + parser.CurrentLineNumber
        )

    parser.StartElementHandler = start_element
    parser.EndElementHandler = end_element
    parser.CharacterDataHandler = lambda chunk: open_elements[-1][1].append(chunk)
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        message = f"not valid XML: {expat.ErrorString(error.code)}"
        raise FileError(path, message, leading_line_count + error.lineno) from None
    return open_elements[0][0].children[0]
