//! A notice as its receivers get it.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use crate::machine::Notice;
use crate::policy::NoticeKind;
use crate::record::json::Fingerprint;
use crate::record::{LaneName, abridge};

const QUOTED_BYTES: usize = 300;

#[derive(Serialize)]
pub(super) struct Message<'a> {
    /// The same in each repeat.
    pub(super) id: String,
    pub(super) lane: &'a str,
    #[serde(flatten)]
    pub(super) notice: &'a Notice,
    /// One line, for a chat.
    text: String,
    link: String,
}

impl<'a> Message<'a> {
    pub(super) fn new(lane: &'a LaneName, notice: &'a Notice, public_url: &str) -> Self {
        let lane = lane.as_str();
        let call = notice.call.map(|call| format!("&call={call}")).unwrap_or_default();
        let link = format!("{public_url}/#lane={}{call}", utf8_percent_encode(lane, NON_ALPHANUMERIC));
        // With the time, since a lane that is forgotten counts its events from 1 again.
        let id = Fingerprint::default().text(lane).text(&format!("{} {}", notice.seq, notice.at)).finish();
        Self {
            id: format!("msg_{id}"),
            lane,
            notice,
            text: format!("{} {link}", sentence(lane, notice)),
            link,
        }
    }

    pub(super) fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

fn sentence(lane: &str, notice: &Notice) -> String {
    let (lane, tool) = (quoted(lane), quoted(notice.tool.as_deref().unwrap_or_default()));
    let detail = notice.args.as_ref().map(|args| args.to_string()).or(notice.failure.clone());
    let detail = detail.map_or(".".into(), |detail| format!(": {}", quoted(&detail)));
    match notice.needs {
        NoticeKind::Approval if notice.repeats.is_some() => {
            format!(
                "{tool} in lane {lane} needs approval, and repeats a call that may have taken effect{detail}"
            )
        }
        NoticeKind::Approval => format!("{tool} in lane {lane} needs approval{detail}"),
        NoticeKind::Resolution => {
            format!("{tool} in lane {lane} was cut short, and may have taken effect{detail}")
        }
        NoticeKind::Failed => format!("A run in lane {lane} failed{detail}"),
        NoticeKind::Bounded => format!("A run in lane {lane} was bounded{detail}"),
        NoticeKind::Completed => format!("A run in lane {lane} completed{detail}"),
    }
}

/// As code on one line, so that a chat finds no link, mention or formatting in it. Slack reads `<…>` even there.
fn quoted(text: &str) -> String {
    let short = abridge::text(text, QUOTED_BYTES);
    let harmless = |c: char| match c {
        '`' => '\'',
        '<' => '‹',
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
        _ if c.is_control() || c.is_whitespace() => ' ',
        _ => c,
    };
    format!("`{}`", String::from_iter(short.as_deref().unwrap_or(text).chars().map(harmless)))
}
