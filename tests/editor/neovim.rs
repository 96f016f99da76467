//! Neovim, with the set-up that the docs give.

use crate::docs::page;
use crate::harness::{Root, finish, skips_without};
use crate::peers;

const STORY: &str = r#"
local function eventually(what, holds) assert(vim.wait(60000, holds, 20), what) end
local function cursor_on(line, word) vim.api.nvim_win_set_cursor(0, { line, vim.fn.getline(line):find(word, 1, true) - 1 }) end
local function ask(method)
  local params = vim.lsp.util.make_position_params(0, "utf-16")
  return select(2, next(vim.lsp.buf_request_sync(0, method, params, 60000))).result
end
local function diagnostic(text)
  local function found() return vim.iter(vim.diagnostic.get(0)):find(function(one) return one.message:find(text, 1, true) end) end
  eventually(text, function() return found() ~= nil end)
  return found()
end

vim.cmd.edit("workspace/to do [1].md")
local note = vim.api.nvim_get_current_buf()
eventually("the server", function() return #vim.lsp.get_clients({ bufnr = 0 }) == 1 end)
vim.fn.setline(1, "- [ ] 🎉👩‍👩‍👧 Save 北京 [run:: backup] [sise:: large] 📅 2100-01-04")
local wrong = diagnostic("did you mean `size`")
assert(vim.fn.getline(1):sub(wrong.col + 1, wrong.end_col) == "sise", vim.inspect(wrong))

cursor_on(1, "sise")
vim.lsp.buf.code_action({ apply = true })
eventually("the correction", function() return vim.fn.getline(1):find("北京 [run:: backup] [size:: large] 📅", 1, true) ~= nil end)
diagnostic("no policy row allows")
vim.lsp.buf.code_action({ apply = true })
eventually("the row", function() return #vim.diagnostic.get(note) == 0 end)

cursor_on(1, "large")
assert(vim.iter(ask("textDocument/completion")):any(function(item) return item.label == "small" end))
cursor_on(1, "backup")
assert(ask("textDocument/hover").contents.value:find("it has not run yet", 1, true))
vim.lsp.buf.definition()
eventually("the jump", function() return vim.fn.expand("%:t") == "backup.md" end)
vim.cmd.wall()
"#;

#[test]
fn neovim_shows_mistakes_beside_emoji_and_mends_them() {
    let nvim = peers::path("nvim/bin/nvim");
    if skips_without("target/peers/nvim, from tests/peers/install", nvim.exists()) {
        return;
    }
    let root = Root::new();
    root.job("backup", "params: {size: {enum: [small, large], default: small}}\nverify: exit-code", "true");
    let docs = page("docs/jobs/editors.md");
    let (set_up, _) = docs.split_once("```lua\n").unwrap().1.split_once("```").unwrap();
    root.write("~/init.lua", set_up).write("~/story.lua", STORY);
    let mut command = root.command(nvim.to_str().unwrap());
    command
        .args(["--headless", "-n", "-i", "NONE", "-u"])
        .arg(root.path("~/init.lua"))
        .arg("-l")
        .arg(root.path("~/story.lua"));
    finish(command.spawn().unwrap()).exits(0);
    assert!(root.read("workspace/policies/allowed.md").contains("| run | `backup` |") && !root.has("ledger"));
    root.is("backup", "idle", "").mdos("check").exits(0);
}
