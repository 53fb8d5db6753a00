//! The messages of `opentelemetry.proto` that logs and spans need, with only the fields that are used.

use prost::{Message, Oneof};

/// `ExportLogsServiceRequest` and `ExportTraceServiceRequest`, which have the same tags.
#[derive(Message)]
pub(super) struct ExportRequest {
    #[prost(message, required, tag = "1")]
    pub(super) of_resource: OfResource,
}

#[derive(Message)]
pub(super) struct OfResource {
    #[prost(message, required, tag = "1")]
    pub(super) resource: Resource,
    #[prost(message, required, tag = "2")]
    pub(super) of_scope: OfScope,
}

#[derive(Message)]
pub(super) struct Resource {
    #[prost(message, repeated, tag = "1")]
    pub(super) attributes: Vec<KeyValue>,
}

#[derive(Message)]
pub(super) struct OfScope {
    #[prost(message, required, tag = "1")]
    pub(super) scope: InstrumentationScope,
    /// Log records or spans, encoded.
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub(super) records: Vec<Vec<u8>>,
}

#[derive(Message)]
pub(super) struct InstrumentationScope {
    #[prost(string, tag = "1")]
    pub(super) name: String,
}

#[derive(Message)]
pub(super) struct LogRecord {
    #[prost(fixed64, tag = "1")]
    pub(super) time_unix_nano: u64,
    #[prost(int32, tag = "2")]
    pub(super) severity_number: i32,
    #[prost(string, tag = "3")]
    pub(super) severity_text: String,
    #[prost(message, required, tag = "5")]
    pub(super) body: AnyValue,
    #[prost(message, repeated, tag = "6")]
    pub(super) attributes: Vec<KeyValue>,
    #[prost(fixed64, tag = "11")]
    pub(super) observed_time_unix_nano: u64,
    #[prost(string, tag = "12")]
    pub(super) event_name: String,
}

#[derive(Message)]
pub(super) struct Span {
    #[prost(bytes = "vec", tag = "1")]
    pub(super) trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub(super) span_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    pub(super) parent_span_id: Vec<u8>,
    #[prost(string, tag = "5")]
    pub(super) name: String,
    #[prost(int32, tag = "6")]
    pub(super) kind: i32,
    #[prost(fixed64, tag = "7")]
    pub(super) start_time_unix_nano: u64,
    #[prost(fixed64, tag = "8")]
    pub(super) end_time_unix_nano: u64,
    #[prost(message, repeated, tag = "9")]
    pub(super) attributes: Vec<KeyValue>,
    #[prost(message, optional, tag = "15")]
    pub(super) status: Option<SpanStatus>,
}

#[derive(Message)]
pub(super) struct SpanStatus {
    #[prost(string, tag = "2")]
    pub(super) message: String,
    #[prost(int32, tag = "3")]
    pub(super) code: i32,
}

#[derive(Message)]
pub(super) struct KeyValue {
    #[prost(string, tag = "1")]
    pub(super) key: String,
    #[prost(message, required, tag = "2")]
    pub(super) value: AnyValue,
}

#[derive(Message)]
pub(super) struct AnyValue(#[prost(oneof = "Value", tags = "1, 3, 4, 5")] pub(super) Option<Value>);

#[derive(Oneof)]
pub(super) enum Value {
    #[prost(string, tag = "1")]
    String(String),
    #[prost(int64, tag = "3")]
    Int(i64),
    #[prost(double, tag = "4")]
    Double(f64),
    #[prost(message, tag = "5")]
    Array(ArrayValue),
}

#[derive(Message)]
pub(super) struct ArrayValue(#[prost(message, repeated, tag = "1")] pub(super) Vec<AnyValue>);

#[derive(Message)]
pub(super) struct ExportLogsServiceResponse {
    #[prost(message, required, tag = "1")]
    pub(super) partial_success: PartialSuccess,
}

#[derive(Message)]
pub(super) struct PartialSuccess {
    #[prost(uint64, tag = "1")]
    pub(super) rejected_log_records: u64,
    #[prost(bytes = "vec", tag = "2")]
    pub(super) error_message: Vec<u8>,
}

/// `google.rpc.Status`, the body of a failure.
#[derive(Message)]
pub(super) struct Status {
    #[prost(bytes = "vec", optional, tag = "2")]
    pub(super) message: Option<Vec<u8>>,
}
