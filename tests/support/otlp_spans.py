"""Reads an OTLP request for traces from standard input, with the official types, and prints its spans as JSON."""

import json
import sys

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

KNOWN = {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}

for resource in ExportTraceServiceRequest.FromString(sys.stdin.buffer.read()).resource_spans:
    for span in (span for scope in resource.scope_spans for span in scope.spans):
        pairs = [*resource.resource.attributes, *span.attributes]
        attributes = {pair.key: pair.value.string_value or pair.value.int_value for pair in pairs}
        if unknown := {name for name in attributes if name.startswith("gen_ai.")} - KNOWN:
            sys.exit(f"the conventions have no {unknown}")
        ids = {"trace": span.trace_id.hex(), "id": span.span_id.hex(), "parent": span.parent_span_id.hex()}
        print(json.dumps({"name": span.name, **ids, **attributes}))
