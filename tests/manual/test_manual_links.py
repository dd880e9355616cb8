from urllib.parse import unquote, urlsplit

import pytest
from manual_pages import PAGES, ROOT, anchors, links


def broken_links(page):
    for link in links(page):
        url = urlsplit(link)
        if url.scheme:
            continue
        path = ROOT / page
        target = path.parent / unquote(url.path) if url.path else path
        if not target.exists() or (url.fragment and url.fragment not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES)
def test_every_relative_link_and_anchor_resolves(page):
    assert not (broken := list(broken_links(page))), " ".join(broken)


def test_a_missing_file_picture_or_heading_is_noticed(tmp_path):
    (page := tmp_path / "page.md").write_text(
        "# `pytest -n`\n\n| a |\n|---|\n| [good](#pytest--n) [bad](page.md#pytest) |\n\n"
        "[gone](gone.md) ![gone](gone.png) `[code](code.md)`\n"
    )
    assert list(broken_links(page)) == ["page.md#pytest", "gone.md", "gone.png"]


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {urlsplit(link).path for link in links("README.md")} == {"README.md"}
