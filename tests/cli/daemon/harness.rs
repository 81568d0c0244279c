//! A daemon on a port of its own, and a client for it.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use reqwest::Method;
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::project::{Project, Ran, Running};

/// It speaks as the operator. Dropping it is a SIGKILL.
pub struct Daemon {
    pub process: Running,
    client: Client,
    pub log: PathBuf,
}

#[derive(Clone)]
pub struct Client {
    pub url: String,
    pub token: String,
    http: reqwest::blocking::Client,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    /// A string, if it was not JSON.
    pub body: Value,
}

/// The frames of a stream of server-sent events, until it ends or breaks.
pub struct Frames(io::Lines<BufReader<Response>>);

#[derive(Debug, Default)]
pub struct Frame {
    pub id: Option<u64>,
    pub name: Option<String>,
    pub data: Value,
}

impl Daemon {
    pub fn start(project: &Project) -> Self {
        Self::start_with(project, |_| {})
    }

    #[allow(deprecated, reason = "ring is the provider that relane is built with")]
    pub fn start_with(project: &Project, adjust: impl FnOnce(&mut Command)) -> Self {
        let log =
            (1..).map(|start| format!("daemon-{start}.log")).find(|log| !project.path(log).exists()).unwrap();
        let (mut command, log) = (project.command("serve --listen 127.0.0.1:0 --json"), project.path(&log));
        adjust(&mut command);
        command.stderr(File::create(&log).unwrap());
        let given = |name| command.get_envs().find(|(key, _)| *key == name)?.1?.to_str().map(str::to_owned);
        let (token, store) = (
            given("RELANE_TOKEN"),
            given("RELANE_STORE").filter(|store| !store.contains("://")).unwrap_or(".relane".into()),
        );
        let (mut process, mut line) = (Running::of(&mut command, ""), String::new());
        BufReader::new(process.child().stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let ready: Value = serde_json::from_str(&line)
            .unwrap_or_else(|_| panic!("no daemon: {}", std::fs::read_to_string(&log).unwrap()));
        let token = token.unwrap_or_else(|| project.read(&format!("{store}/token")).trim().into());
        _ = rustls::crypto::ring::default_provider().install_default();
        let http = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]);
        let http = http.timeout(Duration::from_secs(90)).build().unwrap();
        Self { process, client: Client { url: text(&ready["url"]), token, http }, log }
    }

    pub fn kill(self) {}

    /// The whole lines of its log that have this message. Every line must be JSON.
    pub fn logged(&self, message: &str) -> Vec<Value> {
        let log = std::fs::read_to_string(&self.log).unwrap();
        let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|line| line["message"] == message)
            .collect()
    }
}

impl Deref for Daemon {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Client {
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.into(), ..self.clone() }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        if self.token.is_empty() { request } else { request.bearer_auth(&self.token) }
    }

    pub fn get(&self, path: &str) -> Answer {
        Answer::to(self.request(Method::GET, path)).unwrap()
    }

    pub fn post(&self, path: &str, body: impl ToString) -> Answer {
        Answer::to(self.request(Method::POST, path).body(body.to_string())).unwrap()
    }

    pub fn post_once(&self, key: &str, path: &str, body: &Value) -> reqwest::Result<Answer> {
        Answer::to(self.request(Method::POST, path).header("Idempotency-Key", key).body(body.to_string()))
    }

    /// Gives the path of the run, whose calls are approved.
    #[track_caller]
    pub fn submit(&self, lane: &str, batch: Value) -> String {
        self.post(&format!("/v1/lanes/{lane}/batches?yes=true"), batch).run()
    }

    /// The run at this path, once it has ended or waits.
    #[track_caller]
    pub fn settled(&self, run: &str) -> Value {
        self.get(&format!("{run}?wait=60")).ok()
    }

    #[track_caller]
    pub fn run(&self, lane: &str, batch: Value) -> Value {
        self.settled(&self.submit(lane, batch))
    }

    #[track_caller]
    pub fn ask(&self, lane: &str, prompt: &str) -> Value {
        let message = serde_json::json!({"text": prompt});
        self.settled(&self.post(&format!("/v1/lanes/{lane}/messages?yes=true"), message).run())
    }

    /// Submits one call that needs approval, and gives the run's path and the call's id.
    #[track_caller]
    pub fn await_approval(&self, lane: &str, call: Value) -> (String, String) {
        let run = self.post(&format!("/v1/lanes/{lane}/batches"), Value::from(vec![call])).run();
        let waiting = self.settled(&run);
        assert_eq!(waiting["status"], "waiting");
        (run, text(&waiting["results"][0]["call"]))
    }

    pub fn stream(&self, path: &str) -> Frames {
        Frames::of(self.request(Method::GET, path)).unwrap()
    }

    /// The lane's stored events.
    pub fn events(&self, lane: &str) -> Vec<Value> {
        self.stream(&format!("/v1/lanes/{lane}/events?follow=false")).map(|frame| frame.data).collect()
    }

    /// Every item of a list, read two at a time.
    pub fn paged(&self, path: &str, field: &str) -> Value {
        let (mut items, mut after) = (Vec::new(), String::new());
        loop {
            let page = self.get(&format!("{path}?limit=2&after={after}")).ok();
            assert!(page[field].as_array().unwrap().len() <= 2 && items.len() < 1000);
            items.extend(page[field].as_array().unwrap().iter().cloned());
            let Some(next) = page["next"].as_str() else { return items.into() };
            after = next.into();
        }
    }

    /// Runs a command with `--url`, in a folder that has neither settings nor a store.
    pub fn relane(&self, arguments: &str, input: &str) -> Ran {
        let elsewhere = Project::new();
        let mut command = elsewhere.command(&format!("--url {} {arguments}", self.url));
        let ran = Running::of(command.env("RELANE_TOKEN", &self.token), input).finish();
        assert!(!elsewhere.path(".relane").exists());
        ran
    }
}

impl Answer {
    pub fn to(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send()?;
        let (status, headers, body) =
            (response.status().as_u16(), response.headers().clone(), response.text()?);
        Ok(Self { status, headers, body: serde_json::from_str(&body).unwrap_or(body.into()) })
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        self.body
    }

    /// The path of the run that was accepted.
    #[track_caller]
    pub fn run(self) -> String {
        assert_eq!(self.status, 202, "{}", self.body);
        format!("/v1/lanes/{}/runs/{}", text(&self.body["lane"]).replace('/', "%2F"), text(&self.body["run"]))
    }

    #[track_caller]
    pub fn refused(self, status: u16, code: &str) -> Self {
        assert_eq!((self.status, self.body["code"].as_str()), (status, Some(code)), "{}", self.body);
        let kinds = Vec::from_iter(self.headers.get_all("content-type"));
        assert_eq!(kinds, ["application/problem+json"]);
        assert!(self.body["status"] == status && !text(&self.body["detail"]).is_empty());
        self
    }
}

impl Frames {
    pub fn of(request: RequestBuilder) -> reqwest::Result<Self> {
        Ok(Self(BufReader::new(request.send()?.error_for_status()?).lines()))
    }
}

impl Iterator for Frames {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        let mut frame = Frame::default();
        loop {
            let line = self.0.next()?.ok()?;
            match line.split_once(": ") {
                Some(("id", id)) => frame.id = id.parse().ok(),
                Some(("event", name)) => frame.name = Some(name.into()),
                Some(("data", data)) => frame.data = serde_json::from_str(data).unwrap(),
                _ if line.is_empty() && !frame.data.is_null() => return Some(frame),
                _ => {}
            }
        }
    }
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string")).into()
}

/// One field of each item of a list.
#[track_caller]
pub fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}
