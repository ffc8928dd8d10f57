"""For MkDocs: the README is the site's first page, and files outside `docs` that the manual links to come along."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "LICENSE", *ROOT.glob("examples/**/*.py")]:
        name = "index.md" if path.name == "README.md" else path.relative_to(ROOT).as_posix()
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    return markdown.replace("](docs/", "](").replace("](../README.md", "](index.md").replace("](../", "](")
