"""The book's table of contents, and the path that its first part, the course, takes through it."""

from pathlib import Path

import yaml


def read_contents(folder: Path) -> list[dict[str, list[str]]]:
    """For each part of ``folder/_toc.yml``, its chapters with the further pages that are nested under each."""
    parts = yaml.safe_load((folder / "_toc.yml").read_text("utf-8")).get("parts", [])
    return [
        {chapter["file"]: [page["file"] for page in chapter.get("sections", [])] for chapter in part["chapters"]}
        for part in parts
    ]


def listed_pages(folder: Path) -> list[str]:
    """The names of all pages but the front page, in their order."""
    return [page for part in read_contents(folder) for chapter, further in part.items() for page in [chapter, *further]]


def signposts(folder: Path) -> dict[str, str]:
    """The Markdown that ends each chapter of the course. The theme's own "next" leads through every further page."""
    course = next(iter(read_contents(folder)), {})
    chapters = list(course)
    found = {}
    for place, chapter in enumerate(chapters):
        lines = [f"**Next in the course:** {{doc}}`{following}`" for following in chapters[place + 1 : place + 2]]
        if course[chapter]:
            lines.append("Further pages, which the course does not need:")
            lines.append("\n".join(f"- {{doc}}`{page}`" for page in course[chapter]))
        if lines:
            found[chapter] = "\n\n".join([":::{div} signpost", *lines, ":::"])
    return found
