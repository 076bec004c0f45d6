//! A client of server-sent events.

use reqwest::Response;
use serde_json::Value;

use crate::in_time;

pub struct Events {
    response: Response,
    unread: Vec<u8>,
    /// What to send as `Last-Event-ID` to go on from here.
    pub last_id: Option<String>,
}

impl Events {
    pub(crate) fn new(response: Response) -> Self {
        assert_eq!(response.status(), 200, "{response:?}");
        assert_eq!(
            response.headers()["content-type"],
            "text/event-stream; charset=utf-8"
        );
        Self {
            response,
            unread: Vec::new(),
            last_id: None,
        }
    }

    /// The lines up to the next blank one, `None` at the end, or an error if the stream broke off.
    pub async fn block(&mut self) -> reqwest::Result<Option<String>> {
        loop {
            if let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") {
                let block = self.unread.drain(..end + 2).collect();
                return Ok(Some(String::from_utf8(block).unwrap()));
            }
            match in_time("an event comes", self.response.chunk()).await? {
                Some(chunk) => self.unread.extend_from_slice(&chunk),
                None => return Ok(None),
            }
        }
    }

    /// The next event's data as JSON, or `None` at the end.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            let block = self.block().await.expect("the stream is whole")?;
            let field = |name| block.lines().find_map(|line| line.strip_prefix(name));
            if let Some(id) = field("id:") {
                self.last_id = Some(id.trim().to_owned());
            }
            if let Some(data) = field("data:") {
                return Some(serde_json::from_str(data).expect("an event is JSON"));
            }
        }
    }

    pub async fn rest(mut self) -> Vec<Value> {
        let mut events = Vec::new();
        while let Some(event) = self.next().await {
            events.push(event);
        }
        events
    }
}
