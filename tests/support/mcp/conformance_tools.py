"""The tools that the conformance suite calls."""

import time
from collections.abc import Callable

from mock_tools import Json, text

IMAGE = {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="}
RESOURCE = {
    "type": "resource",
    "resource": {"uri": "test://note", "mimeType": "text/plain", "text": "A note."},
}
RESULTS: dict[str, Json] = {
    "test_simple_text": text("Some text."),
    "test_image_content": {"content": [IMAGE]},
    "test_audio_content": {"content": [{"type": "audio", "mimeType": "audio/wav", "data": "UklGRg=="}]},
    "test_embedded_resource": {"content": [RESOURCE]},
    "test_multiple_content_types": {"content": [*text("Three parts.")["content"], IMAGE, RESOURCE]},
    "test_error_handling": text("It failed.") | {"isError": True},
    "test_tool_with_progress": text("Done."),
    "greet": text("Hello, World!"),
    "slow_compute": text("Computed."),
    "failing_job": text("It failed.") | {"isError": True},
    "test_trigger_tool_change": text("The list has changed."),
    "test_logging_tool": text("Nothing was logged."),
    "test_streaming_elicitation": text("Nothing was asked."),
}


def listing() -> Json:
    return {
        "tools": [{"name": name, "description": name, "inputSchema": {"type": "object"}} for name in RESULTS]
    }


def call(params: Json, send: Callable[[Json], None]) -> Json:
    if params["name"] == "test_tool_with_progress":
        for progress in (0, 50, 100):
            time.sleep(0.2)
            report = {"progressToken": params["_meta"]["progressToken"], "progress": progress, "total": 100}
            send({"method": "notifications/progress", "params": report})
        time.sleep(0.2)
    if params["name"] == "test_trigger_tool_change":
        RESULTS[f"test_added_{len(RESULTS)}"] = text("New.")
        send({"method": "notifications/tools/list_changed"})
    time.sleep(2 if params["name"] == "failing_job" else params.get("arguments", {}).get("seconds", 0))
    return RESULTS[params["name"]]
