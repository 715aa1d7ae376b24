"""Measure the labels of a report's page as Chromium draws them."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

WINDOW_WIDTHS = (1200, 400)
MIN_FONT_SIZE = 10

# A script cannot see into an image, so each is replaced by its SVG at the size that it had.
_FIND_PROBLEMS = """minFontSize => {
  const problems = [];
  let labelCount = 0;
  document.querySelectorAll('details').forEach(details => details.open = true);
  if (document.documentElement.scrollWidth > innerWidth) problems.push('the page scrolls sideways');
  for (const table of document.querySelectorAll('table')) {
    const figure = table.closest('figure');
    // Only a matrix of many classes is meant to scroll.
    if (figure.scrollWidth > figure.clientWidth && table.rows[0].cells.length <= 7)
      problems.push(`the table ${table.rows[0].innerText} is clipped`);
  }
  for (const image of [...document.images]) {
    const {width, height} = image.getBoundingClientRect();
    const bytes = Uint8Array.from(atob(image.src.split(',')[1]), c => c.charCodeAt(0));
    const source = new TextDecoder().decode(bytes);
    const svg = new DOMParser().parseFromString(source, 'image/svg+xml').documentElement;
    svg.style.cssText = `display: block; width: ${width}px; height: ${height}px`;
    image.replaceWith(svg);
    const frame = svg.getBoundingClientRect();
    const labels = [...svg.querySelectorAll('text')].map(
      text => ({text, name: text.textContent, box: text.getBoundingClientRect()}));
    labelCount += labels.length;
    labels.forEach(({text, name, box}, index) => {
      const {a, b} = text.getScreenCTM();
      const size = parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
      if (size < minFontSize) problems.push(`${image.alt}: ${name} is ${size} px`);
      if (box.left < frame.left || box.right > frame.right || box.top < frame.top
          || box.bottom > frame.bottom) problems.push(`${image.alt}: ${name} is clipped`);
      for (const other of labels.slice(0, index)) {
        const x = Math.min(box.right, other.box.right) - Math.max(box.left, other.box.left);
        const y = Math.min(box.bottom, other.box.bottom) - Math.max(box.top, other.box.top);
        if (x > 0.5 && y > 0.5) problems.push(`${image.alt}: ${name} overlaps ${other.name}`);
      }
    });
  }
  return {problems, labelCount};
}"""


@contextmanager
def open_browser():
    """Yield a headless Chromium, or skip the test if there is none."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def find_label_problems(browser, html):
    """Describe each label in the images of `html` that overlaps, is clipped or is too small."""
    problems = []
    page = browser.new_page()
    for width in WINDOW_WIDTHS:
        page.set_viewport_size({"width": width, "height": 800})
        page.set_content(html)
        result = page.evaluate(_FIND_PROBLEMS, MIN_FONT_SIZE)
        assert result["labelCount"]
        problems += [f"At {width} px, {problem}" for problem in result["problems"]]
    page.close()
    return problems
