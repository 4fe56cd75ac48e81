"""Spans and metrics reach an application's exporter, and hold none of the conversation."""

import json
import os
import subprocess
import sys

RUN = """
from ctxfold import Context, ContextError, Profile
history = [{"role": "user", "content": "SECRET task"}]
for n in range(12):
    call = {"id": f"c{n}", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    history.append({"role": "assistant", "tool_calls": [call]})
    history.append({"role": "tool", "tool_call_id": f"c{n}", "content": f"SECRET {n} " * 300})
context = Context(":memory:", session="build", model=Profile(window=6_000, name="tiny"))
context.prepare(history).record({"prompt_tokens": 3_000, "prompt_cache_hit_tokens": 1_000})
context.run_tool("recall", {"ref": "m0003"})
try:
    context.prepare([{"role": "SECRET"}])
except ContextError:
    pass
"""
EXPORTING = f"""
import json
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
spans, reader, tracing = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
tracing.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(tracing)
metrics.set_meter_provider(MeterProvider([reader]))
{RUN}
exported = [span.to_json() for span in spans.get_finished_spans()]
print(json.dumps([json.loads(text) for text in (reader.get_metrics_data().to_json(), *exported)]))
"""


def output_of(program):
    environment = os.environ | {"OTEL_SDK_DISABLED": "false"}  # the exporters stay in memory
    return subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)


def test_an_exporter_gets_figures_and_no_text():
    output = output_of(EXPORTING)
    data, prepared, failed = json.loads(output)
    metrics = data["resource_metrics"][0]["scope_metrics"][0]["metrics"]
    values = {
        m["name"]: [point.get("value") for point in m["data"]["data_points"]] for m in metrics
    }

    assert "SECRET" not in output
    assert prepared["name"] == "ctxfold.prepare"
    assert prepared["attributes"]["gen_ai.conversation.id"] == "build"
    assert prepared["attributes"]["ctxfold.edits"] == sum(values["ctxfold.edits"]) > 0
    assert failed["attributes"]["error.type"] == "invalid_input"
    assert values["ctxfold.prompt.tokens"] == [1_000, 2_000]
    assert values["ctxfold.requests"] == values["ctxfold.tool_calls"] == [1]


def test_without_an_exporter_nothing_is_loaded():
    assert output_of(f"{RUN}\nimport sys\nprint('opentelemetry' in sys.modules)") == "False\n"
