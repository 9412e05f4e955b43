"""Opens a report in Chromium, which alone can tell what the page's styles do."""

import shutil

import pytest

import rig

pytestmark = pytest.mark.cluster

# Returns what is cut off by its chart's edge, or lies over another label.
MISPLACED = """
const found = [];
for (const chart of document.querySelectorAll("svg")) {
  const frame = chart.getBoundingClientRect();
  const labels = [...chart.querySelectorAll("text")].filter(label => label.textContent);
  for (const label of frame.width > 0 ? labels : []) {
    const own = label.getBoundingClientRect();
    const covers = other => {
      const box = other.getBoundingClientRect();
      return other != label && box.left < own.right && own.left < box.right &&
        box.top < own.bottom - 1 && own.top < box.bottom - 1;
    };
    if (own.left < frame.left || own.right > frame.right || labels.some(covers))
      found.push(chart.ariaLabel + ": " + label.textContent);
  }
}
return found;
"""


@pytest.fixture
def browser(tmp_path):
    webdriver = pytest.importorskip("selenium.webdriver")
    if not (driver := shutil.which("chromedriver")):
        pytest.skip("Chromium is missing; scripts/setup --cluster installs it")
    options = webdriver.ChromeOptions()
    # Chromium refuses to run as root with its sandbox. It is given no host to reach.
    for flag in ("--headless", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(flag)
    options.add_argument(f"--user-data-dir={tmp_path}/profile")
    service = webdriver.chrome.service.Service(driver)
    with webdriver.Chrome(service=service, options=options) as chrome:
        yield chrome


def test_a_folder_of_runs_and_a_search(browser, tiny_data, tmp_path):
    runs = tmp_path / "runs"
    values = {
        "model": rig.EXAMPLES / "mlp.toml",
        "data": tiny_data,
        "epochs": 9,
        "optimizer": "sgd",
    }
    rig.train(out=runs / "good", global_batch=5, **values)
    rig.train(out=runs / "<b>wild", global_batch=5, lr=30, status=1, **values)
    space = "lr = { min = 1e-4, max = 1, log = true }\nlr-schedule = ['constant', 'step', 'cosine']"
    (tmp_path / "space.toml").write_text(space)
    values |= {"space": tmp_path / "space.toml", "method": "tpe", "rungs": 2, "metric": "loss"}
    rig.halay("search", out=runs / "search", **values)
    rig.halay("report", runs)
    browser.get((runs / "report.html").as_uri())

    def shown(selector):
        return [
            each for each in browser.find_elements("css selector", selector) if each.is_displayed()
        ]

    assert [cell.text for cell in shown("#runs .state")] == ["diverged", "finished"]
    assert shown("#runs a")[0].text.endswith("/<b>wild")
    for width in 1280, 500:
        browser.set_window_size(width, 900)
        assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
        assert shown("#runs .state")[0].rect["x"] < width - 50
        for along in "time", "samples", "step":
            browser.find_element("id", f"by-{along}").click()
            labels = [chart.get_attribute("aria-label") for chart in shown("svg")]
            assert len(labels) == len(shown("figure"))
            assert {f"Loss by {along}", f"Each trial's loss by {along}"} < set(labels)
            assert {"The loss against lr", "The best loss over time"} < set(labels)
            assert browser.execute_script(MISPLACED) == []
    assert browser.get_log("browser") == []
