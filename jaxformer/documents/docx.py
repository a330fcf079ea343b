"""Word documents. The XML parts with text are rewritten, and all other parts are copied."""

import io
import lzma
import re
import zipfile
import zlib
from copy import copy

from jaxformer.data.containers import check_archive, parse_xml
from jaxformer.documents.base import Document, Part, RenderContext, join_parts
from jaxformer.documents.docx_paragraphs import Paragraph
from jaxformer.documents.flow import collapse_spaces, extract_value, split_text
from jaxformer.documents.xml_trees import Element, copy_tree, serialize_xml
from jaxformer.errors import UserError
from jaxformer.languages import normalize_language
from jaxformer.translation.markup import Segment

MAX_XML_BYTES = 50_000_000

# The styles have no text, but declare the default language.
_TEXT_PART = re.compile(
    r"\.(main|header|footer|footnotes|endnotes|comments|styles)\+xml$", re.IGNORECASE
)
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)


class DocxDocument(Document):
    def __init__(self, data: bytes, name: str, encoding: str | None) -> None:
        super().__init__(name)
        check_archive(data, name)
        self._data = data
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                contents = self._read_text_parts(archive)
                if damaged := archive.testzip():
                    raise zipfile.BadZipFile(f"bad checksum of {damaged!r}")
        except (*_ZIP_ERRORS, ValueError) as error:
            raise UserError(f"{name} is damaged: {error}.") from None
        self._parts = {
            path: _XmlPart(content, f"{name} ({path!r})", self.segments)
            for path, content in contents.items()
        }
        if not any(part.is_main for part in self._parts.values()):
            raise UserError(f"{name} is not a Word document: it has no document part.")

    def _read_text_parts(self, archive: zipfile.ZipFile) -> dict[str, bytes]:
        members = {member.filename.lower(): member for member in archive.infolist()}
        if not (index := members.get("[content_types].xml")):
            raise UserError(f"{self.name} is not a Word document: it has no [Content_Types].xml.")
        self._check_size(index.file_size)
        paths = {"word/document.xml"} | {
            element.get("PartName", "").lstrip("/").lower()
            for element in parse_xml(archive.read(index), self.name).iter("{*}Override")
            if _TEXT_PART.search(element.get("ContentType", ""))
        }
        selected = [member for path, member in members.items() if path in paths]
        self._check_size(sum(member.file_size for member in selected))
        return {member.filename: archive.read(member) for member in selected}

    def _check_size(self, byte_count: int) -> None:
        if byte_count > MAX_XML_BYTES:
            raise UserError(
                f"{self.name} has {byte_count / 1e6:,.0f} MB of XML; the limit is "
                f"{MAX_XML_BYTES // 10**6} MB. Split it."
            )

    def _render(self, context: RenderContext) -> bytes:
        buffer = io.BytesIO()
        with (
            zipfile.ZipFile(io.BytesIO(self._data)) as source,
            zipfile.ZipFile(buffer, "w") as output,
        ):
            for member in source.infolist():
                part = self._parts.get(member.filename)
                output.writestr(copy(member), part.render(context) if part else source.read(member))
        return buffer.getvalue()


class _XmlPart:
    def __init__(self, data: bytes, name: str, segments: list[Segment]) -> None:
        self._data, self._tree = data, parse_xml(data, name)
        root = self._tree.getroot()
        self.is_main = root.tag.endswith("}document")
        self._namespace = root.tag[: root.tag.find("}") + 1]  # Transitional or Strict.
        self._paragraphs = [
            Paragraph(element, self._namespace, segments)
            for element in root.iter(f"{self._namespace}p")
        ]
        self._attributes: list[tuple[Element, str, Part]] = []
        for element in root.iter("{*}docPr", f"{self._namespace}hyperlink"):
            for key in ("title", "descr", f"{self._namespace}tooltip"):
                if value := element.get(key):
                    part = extract_value(value, split_text(value, collapse_spaces), segments, str)
                    self._attributes.append((element, key, part))

    def render(self, context: RenderContext) -> bytes:
        tree, copies = copy_tree(self._tree)
        for element, key, part in self._attributes:
            copies[element].set(key, join_parts([part], context))
        for paragraph in self._paragraphs:
            paragraph.write_translation(copies, context)
        # Word checks spelling in this language.
        source, key = normalize_language(context.source_language), f"{self._namespace}val"
        for element in tree.iter(f"{self._namespace}lang") if context.target_language else []:
            if (language := element.get(key)) and normalize_language(language) == source:
                element.set(key, context.target_language)
        return serialize_xml(tree, self._data)
