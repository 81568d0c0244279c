//! Making a batch's results fit their share of a request.

use std::sync::Arc;

use crate::model::ToolResult;
use crate::model::tokens::{BYTES_PER_TOKEN, IMAGE_TOKENS, weight_of_output};
use crate::policy::READ_RESULT;
use crate::record::{CallId, Content, Output};

/// Enough for the notice at the end of an unknown result, however wide the batch.
const LEAST_BYTES: usize = 800;

/// Small results stay whole, and the large ones share what is left equally. Gives whether any was cut.
pub(super) fn fit(results: &mut [ToolResult], mut bytes: usize) -> bool {
    let mut by_weight: Vec<_> =
        results.iter_mut().map(|result| (weight_of_output(&result.output), result)).collect();
    by_weight.sort_by_key(|&(weight, _)| weight);
    let (mut cut, count) = (false, by_weight.len());
    for (done, (weight, result)) in by_weight.into_iter().enumerate() {
        let share = (bytes / (count - done)).max(LEAST_BYTES);
        if weight > share {
            result.output = Arc::new(shortened(result.call, &result.output, share));
            cut = true;
        }
        bytes = bytes.saturating_sub(weight.min(share));
    }
    cut
}

/// Cuts out the middle of a result, since a command's status and the notice of an unknown outcome come last.
fn shortened(call: CallId, output: &Output, share: usize) -> Output {
    let image_bytes = IMAGE_TOKENS * BYTES_PER_TOKEN;
    let mut text = output.to_text();
    let images: Vec<&Content> =
        output.content.iter().filter(|part| matches!(part, Content::Image { .. })).collect();
    let kept_images = images.len().min((share - text.len().min(share / 2)) / image_bytes);
    let room = share - kept_images * image_bytes;
    if text.len() > room {
        let (head, tail) =
            (text.floor_char_boundary(room / 2), text.ceil_char_boundary(text.len() - room / 2));
        let notice = format!(
            "\n[{} bytes are left out here. To read them, call {READ_RESULT} with {{\"call\": \"{call}\", \"offset\": {head}}}.]\n",
            tail - head
        );
        text.replace_range(head..tail, &notice);
    }
    if kept_images < images.len() {
        text += &format!("\n[{} images are left out, for lack of room.]", images.len() - kept_images);
    }
    let mut short = Output { is_error: output.is_error, ..Output::text(text) };
    short.content.extend(images.into_iter().take(kept_images).cloned());
    short
}

/// Replaces a result by a notice, unless it is too small to be worth that. Gives whether it did.
pub(super) fn prune(result: &mut ToolResult) -> bool {
    let worth_it = is_worth_pruning(result);
    if worth_it {
        let notice = format!(
            "[This old result is left out. To read it, call {READ_RESULT} with {{\"call\": \"{}\"}}.]",
            result.call
        );
        result.output = Arc::new(Output { is_error: result.output.is_error, ..Output::text(notice) });
    }
    worth_it
}

/// Errors are never pruned, since one may be the notice that an outcome is unknown.
pub(super) fn is_worth_pruning(result: &ToolResult) -> bool {
    !result.output.is_error && weight_of_output(&result.output) > LEAST_BYTES / 2
}

pub(super) fn has_image(result: &ToolResult) -> bool {
    result.output.content.iter().any(|part| matches!(part, Content::Image { .. }))
}

pub(super) fn drop_images(result: &mut ToolResult) {
    let text = format!(
        "{}\n[A picture is left out here, because the model's provider refuses it.]",
        result.output.to_text()
    );
    result.output = Arc::new(Output { is_error: result.output.is_error, ..Output::text(text) });
}
