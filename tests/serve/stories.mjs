// Usage: stories.mjs STORY URL, in a root that is served there. Any complaint of the browser fails the story.
import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { request as forward } from "node:http";
import { createServer } from "node:https";
import { createRequire } from "node:module";
import { join } from "node:path";

const require = createRequire(join(process.env.PEERS, "browser/"));
const [story, url] = process.argv.slice(2);
let { origin } = new URL(url);
const shell = (command) => execSync(command, { encoding: "utf8" }).trim();

const browser = await require("playwright-core").chromium.launch({ executablePath: shell("command -v chromium") });
const page = await browser.newPage({ viewport: { width: 1200, height: 800 }, ignoreHTTPSErrors: true });
const complaints = [];
/** The statuses that the browser may report as errors. */
const expected = ["401"];
let onDialog = (dialog) => complaints.push(dialog.message());
page.setDefaultTimeout(60_000);
page.on("pageerror", (error) => complaints.push(error.message));
page.on("dialog", (dialog) => onDialog(dialog));
page.on("console", (said) => {
  if (said.type() === "error" && !expected.some((status) => said.text().includes(status))) complaints.push(said.text());
});
page.on("request", (request) => request.url().startsWith(`${origin}/`) || complaints.push(request.url()));

const sees = (text, within = "main") => page.locator(within).getByText(text).first().waitFor();
const press = (name) => page.getByRole("button", { name }).click();

async function visit(path) {
  await page.goto(path.startsWith("/") ? origin + path : path);
  await page.locator("main h1").waitFor();
}

/** Presses a button that asks first, and returns its question. */
async function pressAndAnswer(name, agrees) {
  let question;
  onDialog = (dialog) => {
    question = dialog.message();
    return agrees ? dialog.accept() : dialog.dismiss();
  };
  await press(name);
  return question;
}

async function tabTo(text) {
  for (let presses = 0; presses < 40; presses++) {
    await page.keyboard.press("Tab");
    if ((await page.evaluate(() => document.activeElement.textContent)) === text) return;
  }
  assert.fail(`the keyboard does not reach ${text}`);
}

const stories = {
  async tour() {
    await visit(url);
    const views = {
      now: ["/", "things need you"],
      runs: ["/runs", "Older"],
      graph: ["/graph", "On their own"],
      intents: ["/intents", "Write the morning briefing"],
      intent: ["/intents/briefing", "Tokens"],
      done: ["/operations/briefing", "Did it succeed?"],
      file: ["/operations/briefing/file?path=out/briefing.md", "Where it came from"],
      request: ["/operations/publish", "Digest"],
      unknown: ["/operations/pay-invoice", "Did it happen?"],
      failed: ["/operations/check-links", "Attempt 1"],
      agenda: ["/agenda", "Overdue"],
      cost: ["/cost", "This month"],
      chain: ["/chain", "Latest entries"],
    };
    for (const [name, [path, text]] of Object.entries(views)) {
      await visit(path);
      await sees(text);
      await page.evaluate(require("axe-core").source);
      for (const [colorScheme, width] of [["light", 1200], ["dark", 360], ["dark", 1200]]) {
        await page.setViewportSize({ width, height: 800 });
        await page.emulateMedia({ colorScheme });
        const file = join(process.env.PEERS, `../screenshots/${name}-${colorScheme}-${width}.png`);
        await page.screenshot({ path: file, fullPage: true, caret: "initial" });
        const overflow = await page.evaluate(() => document.documentElement.scrollWidth - innerWidth);
        assert.ok(overflow <= 0, `${name} is ${overflow} px too wide at ${width}`);
        if (colorScheme === "dark" && width === 1200) continue;
        const { violations } = await page.evaluate(() => globalThis.axe.run());
        assert.deepEqual(violations.map(({ id, nodes }) => `${name}, ${colorScheme}: ${id}: ${nodes[0].html}`), []);
      }
    }
    await visit("/operations/briefing");
    assert.ok((await page.locator(".diff del").count()) > 0 && (await page.locator(".diff ins").count()) > 0);
    await visit("/graph");
    const stroke = (id) => page.locator(`a[href="/intents/${id}"] rect`).evaluate((box) => getComputedStyle(box).stroke);
    assert.equal(new Set(await Promise.all(["briefing", "publish", "check-links"].map(stroke))).size, 3);
    await page.locator('a[href="/intents/briefing"]').click();
    await sees("History");
    await page.goBack();
    await sees("On their own");
  },

  async approve() {
    await visit(url);
    assert.equal(page.url(), `${origin}/`);
    await tabTo("Review");
    await page.keyboard.press("Enter");
    await sees("echo first");
    await tabTo("Approve");
    shell("sed -i s/first/second/ workspace/intents/send.md && mdos run-once");
    await sees("What it asks has changed", "#changed:visible");
    await page.keyboard.press("Enter");
    await sees("echo first");
    assert.equal(shell("find ledger -path '*/inbox/*'"), "");
    await tabTo("Show the new one");
    await page.keyboard.press("Enter");
    await sees("echo second");
    await tabTo("Approve");
    await page.keyboard.press("Enter");
    await sees("Run a cycle now");
    await tabTo("Run a cycle now");
    await page.keyboard.press("Enter");
    await sees("Wrote out/send");
    await page.waitForFunction(() => !document.title.startsWith("("));
  },

  async decide() {
    await visit(url);
    await visit("/intents/send");
    await page.getByLabel("to", { exact: true }).fill("a & b");
    // What is being typed outlasts an update.
    shell("sed -i 's/^params: {/&cc: {required: false}, /' workspace/intents/send.md");
    await sees("cc (optional)");
    assert.deepEqual(await page.evaluate(() => [document.activeElement.name, document.activeElement.value]), ["params.to", "a & b"]);
    await page.getByLabel("loud").selectOption("true");
    await press("Run now");
    await sees("Running for");
    shell("until [ -e ~/begun ]; do sleep 0.05; done");
    await pressAndAnswer("Cancel it", true);
    await press("It happened");
    await sees("A person says that it happened");
    await visit("/");
    await page.getByRole("link", { name: "Review" }).click();
    await page.getByLabel("Reason").fill("too risky");
    await press("Reject");
    await sees("too risky");
  },

  async text() {
    await visit(url);
    const paths = new Set(["/", "/runs", "/graph", "/intents", "/agenda", "/chain", "/intents?q=%22%3E%3Cimg%3E"]);
    let all = "";
    for (const path of paths) {
      await visit(path);
      assert.equal(await page.locator("main :is(img, script, u, [onload], [onerror], a:not([href^='/'], [href^='?']))").count(), 0, path);
      all += await page.locator("main").innerText();
      for (const link of await page.locator("main a[href^='/']").all()) paths.add(await link.getAttribute("href"));
    }
    assert.ok(paths.size > 12 && !all.includes("cannot be shown") && !/[\u202e\u200b]/.test(all));
    for (const text of ["</pre><script>alert(1)</script>", "out/<i>.html", "javascript:alert(1)", "\\u{202e}\\u{200b}"]) {
      assert.ok(all.includes(text), text);
    }
  },

  async unknown() {
    await visit(url);
    await page.getByRole("link", { name: "Review" }).click();
    await press("Approve");
    await press("Run a cycle now");
    await sees("Did it happen?");
    assert.ok(await page.locator("#changed").isHidden());
  },

  async live() {
    const log = page.locator(".log");
    const isAtEnd = () => log.evaluate((pre) => pre.scrollTop > 0 && pre.scrollHeight - pre.scrollTop - pre.clientHeight < 5);
    await visit(url);
    await visit("/intents/slow");
    await press("Run now");
    await sees("499\n500", "#logs");
    assert.ok(await isAtEnd());
    shell("touch ~/more");
    await sees("599\n600", "#logs");
    assert.ok(await isAtEnd());
    assert.match(await pressAndAnswer("Cancel it", false), /killed halfway/);
    assert.equal(shell("mdos log --event cancelling; find ledger -path '*/inbox/*'"), "");
    await pressAndAnswer("Cancel it", true);
    await sees("Did it happen?");
  },

  async health() {
    expected.push("503");
    await visit(url);
    await sees("Cycles have stopped");
    await press("Run a cycle now");
    await sees("Nothing needs you");
    const object = shell("grep -rlx made ledger/objects");
    shell(`cp ${object} ~/sound; chmod u+w ${object}; echo damage >> ${object}`);
    await visit("/chain");
    await press("Verify");
    await sees("does not match its hash", "#notices");
    await visit("/");
    await sees("The ledger cannot be trusted");
    await page.getByRole("link", { name: "See why" }).click();
    await sees("cannot be trusted", ".title");
    shell(`cp ~/sound ${object}`);
    await press("Verify");
    await page.locator(".title .chip.done").waitFor();
  },

  async totals() {
    const rows = () => page.locator("tbody tr").allInnerTexts();
    await visit(url);
    await visit("/intents/paid");
    await sees("in all 53");
    await visit("/cost");
    await page.getByRole("link", { name: "By week" }).click();
    await sees("Week 5");
    assert.match((await rows()).join(), /^Week 5, from 27 Jan 2020\s+54\s+530\s+53\s*$/);
    await page.getByRole("link", { name: "By month" }).click();
    await sees("February 2020");
    assert.match((await rows()).join(), /^February 2020\s+52\s+520\s+52\s*,January 2020\s+2\s+10\s+1\s*$/);
    await visit("/runs");
    await page.getByLabel("To", { exact: true }).fill("2020-01-31");
    await press("Filter");
    await sees("Show all");
    assert.equal((await rows()).length, 2);
    await page.getByLabel("State").selectOption("failed");
    await press("Filter");
    await page.waitForFunction(() => document.querySelectorAll("tbody tr").length === 1);
    await page.getByLabel("Intent").selectOption("paid");
    await press("Filter");
    await sees("No run fits");
  },

  async form() {
    expected.push("400");
    const field = (name) => page.locator(`[name="params.${name}"]`);
    const marked = () => page.locator("[aria-invalid]").evaluateAll((fields) => fields.map(({ name }) => name));
    await visit(url);
    await visit("/intents/sum");
    for (const name of ["a", "b", "c"]) await field(name).fill("x");
    await press("Run now");
    await page.locator("#param-b .wrong").waitFor();
    assert.deepEqual([await marked(), await page.locator("#told").innerText()], [["params.a", "params.b"], ""]);
    await field("a").fill("7");
    assert.deepEqual(await marked(), ["params.b"]);
    await field("b").fill("1.5");
    await press("Run now");
    await sees("nothing that it made was published");
    shell("touch ~/mended");
    await press("Run again");
    await sees("Wrote out/sum");
    await page.getByRole("link", { name: "out/sum" }).click();
    await sees("2999\n3000\n7 1.5");
    const [download] = await Promise.all([page.waitForEvent("download"), press("Download")]);
    assert.equal(download.suggestedFilename(), "sum");
    await download.saveAs(join(process.env.HOME, "saved"));
  },

  async review() {
    await visit(url);
    await visit("/operations/tidy");
    assert.deepEqual(await page.locator(".removed, .added").allInnerTexts(), ["-milk\n", "+oats\n"]);
    await visit(`/operations/${JSON.parse(shell("mdos explain send --json")).operation.id}`);
    await sees("Dear\\u{200b} all");
    await page.getByLabel("Covers").selectOption("7d");
    await press("Approve");
    await sees("Approved with any inputs until");
    await visit("/intents/send");
    await press("Withdraw approval");
    await page.locator("#approvals").waitFor({ state: "detached" });
  },

  async phone() {
    expected.push("404");
    await page.setViewportSize({ width: 360, height: 700 });
    const isOnScreen = async (selector) => {
      const { x, y, width } = await page.locator(selector).boundingBox();
      return x >= 0 && x + width <= 360 && y < 650;
    };
    await visit(url);
    await visit("/operations/s4");
    assert.ok((await isOnScreen(".lead")) && (await isOnScreen(".log")));
    await visit("/graph");
    assert.ok((await isOnScreen(".node.failed rect")) && (await isOnScreen(".tiles .failed")));
    await visit("/intnets");
    await sees("There is no such page");
  },

  async workers() {
    await visit(url);
    await page.getByRole("link", { name: "Workers" }).click();
    await page.getByRole("row", { name: /one gpu running a/ }).waitFor();
    await visit("/operations/a");
    await sees("far away", "#logs");
    shell("touch ~/far/go");
    await visit("/workers");
    await sees("What they have lately run");
    await page.getByRole("row", { name: /one gpu idle/ }).waitFor();
  },

  async proxy() {
    const { port, hash } = new URL(url);
    const [key, cert] = ["key.pem", "cert.pem"].map((name) => readFileSync(join(process.env.HOME, name)));
    const proxy = createServer({ key, cert }, (asked, answer) => {
      const { method, url: path, headers } = asked;
      const relay = (reply) => reply.pipe(answer.writeHead(reply.statusCode, reply.headers));
      asked.pipe(forward({ host: "127.0.0.1", port, method, path, headers }, relay));
    });
    await once(proxy.listen(0, "127.0.0.1").unref(), "listening");
    origin = `https://mdos.localhost:${proxy.address().port}`;
    await visit(`/${hash}`);
    await page.getByRole("link", { name: "Review" }).click();
    await press("Approve");
    await press("Run a cycle now");
    await sees("Wrote out/send");
  },

  async door() {
    await page.goto(`${origin}/intents`);
    await page.getByLabel("Token").fill("wrong");
    await press("Open");
    await sees("That is not the token", "#told");
    await page.getByLabel("Token").fill(url);
    await press("Open");
    await sees("one");
    assert.deepEqual(await page.context().cookies(), []);
  },
};

try {
  await stories[story]();
  assert.deepEqual(complaints, []);
} finally {
  await browser.close();
}
