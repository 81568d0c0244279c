//! The simple commands of a `bash` script, for rules to match.
//!
//! The parser is not bash's own, and misreads some scripts without reporting an error. So a script counts as parsed only
//! if the tree accounts for all in it that can start a command. To be allowed it must also be made of a few plain forms.

use std::ops::{ControlFlow, Range};

use tree_sitter::{Node, ParseOptions, ParseState, Parser};

const SCRIPT_BYTES: usize = 256 << 10;
/// The parser reports once in a hundred steps, and needs few steps a byte unless it is recovering from mistakes.
const PROGRESS_REPORTS: usize = 20_000;
const DEPTH: usize = 100;

/// What only groups or joins commands, or makes a word without running or setting anything.
const PLAIN: &str = "program list pipeline subshell compound_statement negated_command redirected_statement \
    if_statement elif_clause else_clause while_statement do_group command command_name command_substitution \
    word number raw_string string string_content concatenation simple_expansion variable_name special_variable_name \
    file_descriptor comment";

#[derive(Debug)]
pub(super) struct Script {
    /// Each with its words, without their quotes.
    pub(super) commands: Vec<Vec<String>>,
    /// Whether it does nothing but run those.
    pub(super) is_plain: bool,
}

impl Script {
    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        const UNPARSED: &str = "the script cannot be parsed";
        const MISREAD: &str =
            "the script cannot be parsed with certainty. Simpler commands, one at a time, can be";
        if text.len() > SCRIPT_BYTES {
            return Err("the script is too long to be parsed");
        }
        let (mut parser, mut reports) = (Parser::new(), 0..PROGRESS_REPORTS);
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).map_err(|_| UNPARSED)?;
        let mut progress =
            |_: &ParseState| reports.next().map_or(ControlFlow::Break(()), |_| ControlFlow::Continue(()));
        let options = ParseOptions::new().progress_callback(&mut progress);
        let mut read = |from: usize, _| text.as_bytes().get(from..).unwrap_or_default();
        let tree = parser.parse_with_options(&mut read, None, Some(options));
        let tree = tree.filter(|tree| !tree.root_node().has_error()).ok_or(UNPARSED)?;

        let (mut script, mut read_up_to) = (Self { commands: Vec::new(), is_plain: true }, 0);
        let (mut nodes, mut is_quoted_document) = (vec![(tree.root_node(), 0, false)], false);
        while let Some((node, depth, follows_word)) = nodes.pop() {
            if depth > DEPTH {
                return Err("the script is nested too deeply");
            } else if is_misread(node, text) {
                return Err(MISREAD);
            }
            script.is_plain &= is_plain(node, text);
            script.commands.extend(words_of(node, text));
            if node.child_count() == 0 || node.kind() == "heredoc_body" {
                let gap = read_up_to..node.start_byte();
                // The parser drops a lone `-` before a redirection. That hides an argument, but no command.
                script.is_plain &= !text.get(gap.clone()).unwrap_or_default().contains('-');
                let is_literal = match node.kind() {
                    "comment" => !gap.is_empty() || read_up_to == 0,
                    "heredoc_body" => is_quoted_document,
                    kind => !node.is_named() || ["raw_string", "ansi_c_string"].contains(&kind),
                };
                let is_text = node.kind() != "comment" && !hides_a_command(text, node.byte_range());
                if !is_blank(text, gap, follows_word) || !(is_literal || is_text) {
                    return Err(MISREAD);
                }
                if node.kind() == "heredoc_start" {
                    is_quoted_document = source(node, text).contains(['\'', '"', '\\']);
                }
                read_up_to = node.end_byte();
                continue;
            }
            let is_one_line =
                matches!(node.kind(), "command" | "concatenation" | "file_redirect" | "redirected_statement");
            let children = children_of(node).into_iter().enumerate().rev();
            nodes.extend(children.map(|(place, child)| {
                (child, depth + 1, if place == 0 { follows_word } else { is_one_line })
            }));
        }
        is_blank(text, read_up_to..text.len(), false).then_some(script).ok_or(MISREAD)
    }
}

fn children_of(node: Node) -> Vec<Node> {
    node.children(&mut node.walk()).collect()
}

fn source<'a>(node: Node, text: &'a str) -> &'a str {
    text.get(node.byte_range()).unwrap_or_default()
}

fn is_blank(text: &str, gap: Range<usize>, within_command: bool) -> bool {
    let is_space = |c| c == ' ' || c == '\t' || (c == '\n' && !within_command);
    text.get(gap.clone()).is_some_and(|own| own.replace("\\\n", "").replace(" - ", " ").chars().all(is_space))
        && !hides_a_command(text, gap)
}

/// Whether this part has the start of a substitution, or a line break that bash removes from within a word.
fn hides_a_command(text: &str, mut part: Range<usize>) -> bool {
    while let Some(at) = part.next() {
        match text.as_bytes().split_at_checked(at).unwrap_or_default() {
            (_, [b'`', ..] | [b'$', b'(', ..]) => return true,
            ([.., b' ' | b'\t'], [b'\\', ..]) | (_, [b'\\', b'\n', b' ' | b'\t', ..]) => _ = part.next(),
            (_, [b'\\', b'\n', ..]) => return true,
            (_, [b'\\', ..]) => _ = part.next(),
            _ => {}
        }
    }
    false
}

/// Whether it has a form that the parser is known to read otherwise than bash does.
fn is_misread(node: Node, text: &str) -> bool {
    let own = source(node, text);
    let count = |field| node.children_by_field_name(field, &mut node.walk()).count();
    match node.kind() {
        "word" => own.contains('\n'),
        "``" => true,
        // bash finds the closing backquote first, and only then reads what is between the two.
        "command_substitution" if own.trim_start().starts_with('`') => {
            own.matches('`').count() > 2 || own.contains(['\\', '#'])
        }
        // The words after a redirection are its command's.
        "file_redirect" => count("destination") > usize::from(!own.contains("&-")),
        "heredoc_redirect" => count("argument") > 0,
        _ => false,
    }
}

fn is_plain(node: Node, text: &str) -> bool {
    let own = source(node, text);
    let lacks = |special: &str| {
        let mut rest = own.chars();
        while let Some(c) = rest.next() {
            if special.contains(c) || (c == '\\' && rest.next().is_none()) {
                return false;
            }
        }
        true
    };
    match node.kind() {
        // Arithmetic can run commands.
        "((" | "$[" | "`" | "$`" => false,
        _ if !node.is_named() => true,
        "word" | "number" => lacks("$;&|<>()'\" \t"),
        "string_content" => lacks("\"") && !["$(", "${", "$["].iter().any(|start| own.contains(start)),
        "command_name" => !own.contains('$'),
        "expansion" => node.child_count() == 3 && node.named_child_count() == 1,
        "file_redirect" => {
            let target = own.trim_start_matches(|c: char| c.is_ascii_digit()).replace(' ', "");
            [">&1", ">&2", ">/dev/null", "&>/dev/null", "</dev/null"].contains(&target.as_str())
        }
        kind => PLAIN.split_whitespace().any(|plain| plain == kind),
    }
}

/// None unless the node is a simple command. Its assignments and redirections are left out.
fn words_of(node: Node, text: &str) -> Option<Vec<String>> {
    let is_word = |child: &Node| match node.kind() {
        "command" => child.kind() != "variable_assignment" && !child.kind().ends_with("_redirect"),
        _ => true,
    };
    let words = || children_of(node).into_iter().filter(is_word).map(|word| unquoted(word, text)).collect();
    matches!(node.kind(), "command" | "declaration_command" | "unset_command").then(words)
}

fn unquoted(word: Node, text: &str) -> String {
    let own = source(word, text);
    match word.kind() {
        "command_name" | "concatenation" => {
            children_of(word).into_iter().map(|part| unquoted(part, text)).collect()
        }
        "raw_string" | "string" => own.get(1..own.len().saturating_sub(1)).unwrap_or_default().into(),
        "word" => own.replace('\\', ""),
        _ => own.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs_only_echo(text: &str) -> bool {
        Script::parse(text)
            .is_ok_and(|script| script.is_plain && script.commands.iter().all(|words| words[0] == "echo"))
    }

    #[test]
    fn commands_may_be_joined_quoted_and_commented() {
        for script in [
            "echo a && echo b || echo c; echo d | echo e &",
            "echo 'a; mkdir x' \"b $HOME ${HOME} \\\" c\" d\\;e # mkdir x\n\n'echo' -n 5",
            "echo a \\\n  b 2>&1 >/dev/null",
            "if echo a; then (echo b); else { echo $(echo c); }; fi",
            "# why\necho *.rs ~/x é",
        ] {
            assert!(runs_only_echo(script), "{script}");
        }
    }

    #[test]
    fn nothing_else_hides_in_a_plain_script() {
        for script in [
            "echo a; mkdir x",
            "echo a\nmkdir x",
            "echo a\r\nmkdir x",
            "echo a & mkdir x",
            "echo $(mkdir x)",
            "echo \"$(mkdir x)\"",
            "echo `mkdir x`",
            "echo \"`mkdir x`\"",
            "echo `echo \\`mkdir x\\``",
            "echo `echo a` `mkdir x`",
            "echo \"$\\\n(mkdir x)\"",
            "echo <(mkdir x)",
            "echo a > file",
            "echo a >> file",
            "echo - 2>&1",
            "echo a >&file",
            "> file echo a",
            "echo a >/dev/null file >x",
            "echo $(< file)",
            "echo \\ #; mkdir x",
            "echo a\\\n#; mkdir x",
            "echo 'a'#; mkdir x",
            "echo a\n\\\nmkdir x",
            "echo ${a:-$(mkdir x)}",
            "echo ${a@P}",
            "echo ${!a}",
            "echo $((a))",
            "echo \"$[a]\"",
            "((a))",
            "echo <<E\n$(mkdir x)\nE",
            "PATH=. echo a",
            "PATH=.; echo a",
            "for PATH in .; do echo a; done",
            "echo() { mkdir x; }; echo a",
            "$a echo",
            "echo 'a",
            "echo $'\\''; mkdir x #'",
        ] {
            assert!(!runs_only_echo(script), "{script}");
        }
    }

    #[test]
    fn commands_are_found_wherever_they_stand() {
        let script = Script::parse("for f in a; do A=1 \\rm 'b c' \"$f\" > $(x\"y\"z); done").unwrap();
        assert_eq!(script.commands, [vec!["rm", "b c", "$f"], vec!["xyz"]]);
    }

    #[test]
    fn a_script_is_refused_unless_all_of_its_commands_are_found() {
        for script in [
            "echo a | cat | cat\nmkdir x >/dev/null",
            "echo a\n\\mkdir x",
            "mk\\\ndir x",
            "echo `echo a` `mkdir x`",
            "echo `echo a``mkdir x`",
            "echo \"$\\\n(mkdir x)\"",
            "cat <<E\n  $(mkdir x)\nE",
            "cat <<E\n`mkdir x`\nE",
            "mkdir 2>&1 x",
            "mkdir >&- x",
            "mkdir <<E x\nE",
            "echo ${a:-`mkdir x`}",
            "echo a#; mkdir x",
        ] {
            let finds_it = |script: Script| script.commands.iter().any(|words| words == &["mkdir", "x"]);
            assert!(Script::parse(script).map_or(true, finds_it), "{script}");
        }
    }

    #[test]
    fn the_scripts_that_models_often_write_are_parsed() {
        for script in [
            "git commit -m \"$(cat <<'E'\nUse `a` and $(b)\\\n\nE\n)\"",
            "git commit -m \"one\n\ntwo \\` three\"",
            "cat > a.txt <<E\nhello $USER\n  and ${HOME}\nE\nls",
            "python3 - <<'E' | head\nprint('`')\nE",
            "cargo test \\\n  --lib 2>&1 | tail -n 5 &&\\\n  echo `date` >> log",
            "for f in *.rs; do [[ -f $f ]] && echo $((1 + 2)) \"${f%.rs}\"; done",
            "find . -name '*.o' -exec rm {} \\; # `tidy`\ncase $a in b) ls a\\ b;; esac",
        ] {
            assert!(Script::parse(script).is_ok(), "{script}");
        }
    }

    #[test]
    fn a_huge_or_deep_script_is_not_parsed() {
        for script in
            ["echo a;".repeat(50_000), "$(".repeat(20_000) + &")".repeat(20_000), "(((\"`".repeat(50_000)]
        {
            assert!(Script::parse(&script).is_err());
        }
    }
}
