//! The messages of `opentelemetry.proto` that logs need, with only the fields that are used.

use prost::{Message, Oneof};

#[derive(Message)]
pub(super) struct ExportLogsServiceRequest {
    #[prost(message, required, tag = "1")]
    pub(super) resource_logs: ResourceLogs,
}

#[derive(Message)]
pub(super) struct ResourceLogs {
    #[prost(message, required, tag = "1")]
    pub(super) resource: Resource,
    #[prost(message, required, tag = "2")]
    pub(super) scope_logs: ScopeLogs,
}

#[derive(Message)]
pub(super) struct Resource {
    #[prost(message, repeated, tag = "1")]
    pub(super) attributes: Vec<KeyValue>,
}

#[derive(Message)]
pub(super) struct ScopeLogs {
    #[prost(message, required, tag = "1")]
    pub(super) scope: InstrumentationScope,
    #[prost(message, repeated, tag = "2")]
    pub(super) log_records: Vec<LogRecord>,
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
pub(super) struct KeyValue {
    #[prost(string, tag = "1")]
    pub(super) key: String,
    #[prost(message, required, tag = "2")]
    pub(super) value: AnyValue,
}

#[derive(Message)]
pub(super) struct AnyValue(#[prost(oneof = "Value", tags = "1, 3, 5")] pub(super) Option<Value>);

#[derive(Oneof)]
pub(super) enum Value {
    #[prost(string, tag = "1")]
    String(String),
    #[prost(int64, tag = "3")]
    Int(i64),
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
