"""Decodes a report's embedded payloads without a browser."""

import base64
import html
import json
import re
import zlib

PAYLOAD = r'<script type="text/plain" id="([^"]+)">([^<]*)'


def read_payloads(page):
    """Returns the decompressed bytes of every payload except Plotly, by id."""
    payloads = re.findall(PAYLOAD, page.read_text())
    return {
        name: zlib.decompress(base64.b64decode(data)) for name, data in payloads if name != "plotly"
    }


def extract_page_text(page):
    """Returns the page's HTML and payloads, in lower case."""
    payloads = (data.decode("latin-1") for data in read_payloads(page).values())
    return "\n".join([re.sub(PAYLOAD, "", page.read_text()), *payloads]).lower()


def read_report_charts(page, section):
    """Returns the charts of each entry of the section's selector."""
    markup = re.search(f'<section id="{section}".*?</section>', page.read_text(), re.DOTALL)[0]
    payloads = read_payloads(page)
    return {
        html.unescape(title): json.loads(payloads[f"view-{section}-{index}"])
        for index, title in enumerate(re.findall("<option>(.*?)</option>", markup))
    }
