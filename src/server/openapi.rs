//! Builds the router and its OpenAPI document together. A route is described by the types of its handler's arguments
//! and result, so the two cannot differ.

use axum::extract::{Path, Query, State};
use axum::handler::Handler;
use axum::routing::{MethodRouter, delete, get, post};
use axum::{Extension, Json, Router};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::problem::{MEDIA_TYPE, Problem};
use super::{ServerState, is_open};
use crate::{CallId, RunId};

pub(super) struct Api {
    router: Router<ServerState>,
    paths: Map<String, Value>,
    schemas: SchemaGenerator,
}

/// One route's part of the document, while it is written.
pub(super) struct Route<'a> {
    description: &'a mut Value,
    schemas: &'a mut SchemaGenerator,
}

/// An argument or a result of a handler. By default it adds nothing to the document.
pub(super) trait Describe {
    fn describe(_route: &mut Route<'_>) {}
}

/// A handler whose arguments and result can be described.
pub(super) trait Signature<Arguments> {
    fn describe(route: &mut Route<'_>);
}

macro_rules! signature {
    ($($argument:ident),*) => {
        impl<F, R, $($argument: Describe),*> Signature<($($argument,)*)> for F
        where
            F: Fn($($argument),*) -> R,
            R: Future<Output: Describe>,
        {
            fn describe(route: &mut Route<'_>) {
                $($argument::describe(route);)*
                R::Output::describe(route);
            }
        }
    };
}

signature!(A);
signature!(A, B);
signature!(A, B, C);
signature!(A, B, C, D);
signature!(A, B, C, D, E);
signature!(A, B, C, D, E, G);

impl Api {
    pub(super) fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Self { router: Router::new(), paths: Map::new(), schemas: settings.into_generator() }
    }

    pub(super) fn get<T: 'static, A, H: Handler<T, ServerState> + Signature<A>>(
        &mut self,
        path: &str,
        handler: H,
        summary: &str,
    ) {
        H::describe(&mut self.add("get", path, get(handler), std::any::type_name::<H>(), summary));
    }

    pub(super) fn post<T: 'static, A, H: Handler<T, ServerState> + Signature<A>>(
        &mut self,
        path: &str,
        handler: H,
        summary: &str,
    ) {
        H::describe(&mut self.add("post", path, post(handler), std::any::type_name::<H>(), summary));
    }

    pub(super) fn delete<T: 'static, A, H: Handler<T, ServerState> + Signature<A>>(
        &mut self,
        path: &str,
        handler: H,
        summary: &str,
    ) {
        H::describe(&mut self.add("delete", path, delete(handler), std::any::type_name::<H>(), summary));
    }

    fn add(
        &mut self,
        method: &str,
        path: &str,
        handler: MethodRouter<ServerState>,
        handler_name: &str,
        summary: &str,
    ) -> Route<'_> {
        self.router = std::mem::take(&mut self.router).route(path, handler);
        let names = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let parameter = |name| {
            let schema = match name {
                "run" => json!(self.schemas.subschema_for::<RunId>()),
                "call" | "job" => json!(self.schemas.subschema_for::<CallId>()),
                _ => json!({"type": "string", "minLength": 1}),
            };
            json!({"name": name, "in": "path", "required": true, "schema": schema})
        };
        let parameters: Vec<Value> = names.map(parameter).collect();
        let description = &mut self.paths.entry(path).or_insert(json!({}))[method];
        *description = json!({
            "operationId": handler_name.rsplit("::").next(),
            "summary": summary,
            "parameters": parameters,
            "responses": {"default": {
                "description": "An error",
                "content": {MEDIA_TYPE: {"schema": self.schemas.subschema_for::<Problem>()}},
            }},
        });
        if is_open(path) {
            description["security"] = json!([]);
        }
        Route { description, schemas: &mut self.schemas }
    }

    pub(super) fn finish(mut self) -> (Router<ServerState>, Value) {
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

impl Route<'_> {
    pub(super) fn header(&mut self, name: &str, description: &str) {
        self.parameter(
            json!({"name": name, "in": "header", "description": description, "schema": {"type": "string"}}),
        );
    }

    pub(super) fn body<B: JsonSchema>(&mut self, required: bool) {
        let schema = self.schemas.subschema_for::<B>();
        self.description["requestBody"] =
            json!({"required": required, "content": {"application/json": {"schema": schema}}});
    }

    pub(super) fn gives<R: JsonSchema>(&mut self, status: u16) {
        let schema = self.schemas.subschema_for::<R>();
        self.response(status, "application/json", json!({"schema": schema}));
    }

    pub(super) fn gives_text(&mut self) {
        self.response(200, "text/plain", json!({"schema": {"type": "string"}}));
    }

    /// The data of each server-sent event is an `R`.
    pub(super) fn streams<R: JsonSchema>(&mut self) {
        let schema = self.schemas.subschema_for::<R>();
        let data = json!({"type": "string", "contentMediaType": "application/json", "contentSchema": schema});
        let item = json!({"type": "object", "properties": {"data": data}});
        self.response(200, "text/event-stream", json!({"x-item-schema": item}));
    }

    fn query(&mut self, mut object: Schema) {
        let Some(Value::Object(fields)) = object.remove("properties") else { return };
        for (name, schema) in &fields {
            let description = schema["description"].as_str().unwrap_or(name);
            self.parameter(
                json!({"name": name, "in": "query", "description": description, "schema": schema}),
            );
        }
    }

    fn response(&mut self, status: u16, media_type: &str, content: Value) {
        self.description["responses"][status.to_string()] =
            json!({"description": "Success", "content": {media_type: content}});
    }

    fn parameter(&mut self, parameter: Value) {
        if let Some(parameters) = self.description["parameters"].as_array_mut() {
            parameters.push(parameter);
        }
    }
}

impl<T> Describe for Extension<T> {}

impl<T> Describe for State<T> {}

/// Adds nothing: only the path's template has the parameters' names, so `Api::add` describes them.
impl<T> Describe for Path<T> {}

impl<Q: JsonSchema> Describe for Query<Q> {
    fn describe(route: &mut Route<'_>) {
        let object = Q::json_schema(route.schemas);
        route.query(object);
    }
}

impl<R: JsonSchema> Describe for Json<R> {
    fn describe(route: &mut Route<'_>) {
        route.gives::<R>(200);
    }
}

impl<R: Describe> Describe for Result<R, Problem> {
    fn describe(route: &mut Route<'_>) {
        R::describe(route);
    }
}
