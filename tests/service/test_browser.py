import http.server
import threading

import pytest
from playwright.sync_api import expect

from tests import kit
from tests.service.rig import LOG, TOKEN, chromium

pytestmark = pytest.mark.tensorrt
expect.set_options(timeout=120_000)

SCRIPT = "<script>document.title='ran'</script>"
DROP = """([name, text]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], name));
  document.querySelector("#drop").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


@pytest.fixture
def page():
    with chromium() as browser:
        made = browser.new_page(viewport={"width": 375, "height": 700})
        made.set_default_timeout(120_000)
        yield made


def test_from_signing_in_and_uploading_to_the_report_and_an_engine(page, rig, tmp_path):
    made = kit.model("g (float[2,2] x) => (float y) { a = Relu(x) y = Det(a) }")
    made.graph.node[1].name = SCRIPT
    page.goto(rig.serve(token=TOKEN).url)
    page.get_by_label("This service needs its token").fill(TOKEN)
    page.keyboard.press("Enter")
    page.get_by_label("Drop an ONNX model").set_input_files(kit.saved(made, tmp_path, "<img src=x>.onnx"))
    page.get_by_label("More options").fill('{"check": "true"}')
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("does not take 'check'")
    page.get_by_label("More options").fill("")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("1 fault in 1 node")
    expect(page.get_by_role("heading", level=3)).to_contain_text("<img src=x>.onnx")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375

    with page.expect_download() as download:
        page.get_by_role("link", name=".engine").click()
    (job,) = rig.http.get("/v1/jobs").json()
    assert download.value.path().read_bytes() == rig.file(job, f"engines/{download.value.suggested_filename}").content

    page.get_by_role("link", name="Open the report").click()
    expect(page.locator("#finding-1 code")).to_have_text(SCRIPT)
    assert page.locator("script, img").count() == 0
    with page.expect_download() as download:
        page.get_by_role("link", name="reproducers/").click()
    assert SCRIPT.encode() in download.value.path().read_bytes()

    page.go_back()
    page.get_by_role("link", name="Open the report").wait_for()
    page.evaluate(DROP, ["run.log", LOG])
    expect(page.get_by_role("status").first).to_contain_text("unsupported-op")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").first.click()
    expect(page.locator("article")).to_have_count(1)


def test_a_foreign_page_can_neither_submit_nor_read(page, service):
    class Blank(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    attempt = """async (url) => {
      const body = new FormData();
      body.append("log", new File(["text"], location.port + ".log"));
      await fetch(url, {method: "POST", body, mode: "no-cors"}).catch(() => {});
      return fetch(url).then((answer) => answer.ok, () => false);
    }"""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blank) as foreign:
        threading.Thread(target=foreign.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{foreign.server_port}/")
        assert not page.evaluate(attempt, f"{service.url}/v1/jobs")
        foreign.shutdown()
    page.goto(service.url)
    assert page.evaluate(attempt, f"{service.url}/v1/jobs")
    jobs = {job["name"]: job["id"] for job in service.http.get("/v1/jobs").json()}
    assert f"{foreign.server_port}.log" not in jobs
    service.ended(jobs[f"{service.port}.log"])
