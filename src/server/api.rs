//! Builds the router and its OpenAPI document together, so that they cannot differ.

use axum::Router;
use axum::handler::Handler;
use axum::routing::{get, post};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::Service;
use super::problem::{MEDIA_TYPE, Problem};
use crate::{CallId, RunId};

pub(super) struct Api {
    router: Router<Service>,
    paths: Map<String, Value>,
    schemas: SchemaGenerator,
}

/// The description of a route that was just added.
pub(super) struct Operation<'a> {
    description: &'a mut Value,
    schemas: &'a mut SchemaGenerator,
}

impl Api {
    pub(super) fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self { router: Router::new(), paths: Map::new(), schemas: settings.into_generator() }
    }

    pub(super) fn get<T: 'static, H: Handler<T, Service>>(
        &mut self,
        path: &str,
        handler: H,
        summary: &str,
    ) -> Operation<'_> {
        self.router = std::mem::take(&mut self.router).route(path, get(handler));
        self.describe::<H>("get", path, summary)
    }

    pub(super) fn post<T: 'static, H: Handler<T, Service>>(
        &mut self,
        path: &str,
        handler: H,
        summary: &str,
    ) -> Operation<'_> {
        self.router = std::mem::take(&mut self.router).route(path, post(handler));
        self.describe::<H>("post", path, summary)
    }

    fn describe<H>(&mut self, method: &str, path: &str, summary: &str) -> Operation<'_> {
        let names = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let parameter = |name| {
            let schema = match name {
                "run" => json!(self.schemas.subschema_for::<RunId>()),
                "call" => json!(self.schemas.subschema_for::<CallId>()),
                _ => json!({"type": "string", "minLength": 1}),
            };
            json!({"name": name, "in": "path", "required": true, "schema": schema})
        };
        let parameters: Vec<Value> = names.map(parameter).collect();
        let description = &mut self.paths.entry(path).or_insert(json!({}))[method];
        *description = json!({
            "operationId": std::any::type_name::<H>().rsplit("::").next(),
            "summary": summary,
            "parameters": parameters,
            "responses": {"default": {
                "description": "An error",
                "content": {MEDIA_TYPE: {"schema": self.schemas.subschema_for::<Problem>()}},
            }},
        });
        Operation { description, schemas: &mut self.schemas }
    }

    pub(super) fn finish(mut self) -> (Router<Service>, Value) {
        let document = json!({
            "openapi": "3.1.0",
            "info": {"title": "relane", "version": env!("CARGO_PKG_VERSION")},
            "security": [{"token": []}],
            "paths": self.paths,
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            },
        });
        (self.router, document)
    }
}

impl Operation<'_> {
    pub(super) fn query<Q: JsonSchema>(mut self) -> Self {
        let fields = Q::json_schema(self.schemas).remove("properties").unwrap_or_default();
        for (name, schema) in fields.as_object().into_iter().flatten() {
            self.add_parameter(json!({"name": name, "in": "query", "description": schema["description"].as_str().unwrap_or(name), "schema": schema}));
        }
        self
    }

    pub(super) fn header(mut self, name: &str, description: &str) -> Self {
        self.add_parameter(
            json!({"name": name, "in": "header", "description": description, "schema": {"type": "string"}}),
        );
        self
    }

    pub(super) fn body<B: JsonSchema>(self, required: bool) -> Self {
        let schema = self.schemas.subschema_for::<B>();
        self.description["requestBody"] =
            json!({"required": required, "content": {"application/json": {"schema": schema}}});
        self
    }

    pub(super) fn gives<R: JsonSchema>(self, status: u16) {
        let schema = self.schemas.subschema_for::<R>();
        self.respond(status, "application/json", json!({"schema": schema}));
    }

    pub(super) fn gives_text(self, media_type: &str) {
        self.respond(200, media_type, json!({"schema": {"type": "string"}}));
    }

    /// The data of each server-sent event is an `R`.
    pub(super) fn streams<R: JsonSchema>(self) {
        let data = json!({"type": "string", "contentMediaType": "application/json", "contentSchema": self.schemas.subschema_for::<R>()});
        self.respond(
            200,
            "text/event-stream",
            json!({"x-item-schema": {"type": "object", "properties": {"data": data}}}),
        );
    }

    pub(super) fn open(self) -> Self {
        self.description["security"] = json!([]);
        self
    }

    fn respond(self, status: u16, media_type: &str, content: Value) {
        self.description["responses"][status.to_string()] =
            json!({"description": "Success", "content": {media_type: content}});
    }

    fn add_parameter(&mut self, parameter: Value) {
        self.description["parameters"].as_array_mut().into_iter().for_each(|all| all.push(parameter.clone()));
    }
}
