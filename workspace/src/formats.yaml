# The definitions behind `mdos print schema`. formats.rs adds the keys of editors and the settings of built-in connectors.

intent:
  title: The front matter of an mdos intent
  type: object
  required: [mdos]
  additionalProperties: false
  properties:
    mdos: {description: Marks the note as an intent, const: intent}
    id: {description: "Its name; by default the file's stem", $ref: "#/$defs/text"}
    when: {description: What makes it due, enum: [once, manual, changed, attention]}
    schedule: {description: "In place of `when`: five cron fields, `@daily` and kin, or `every 15m`", type: string}
    timezone: {description: "The zone of its schedule, such as `Europe/Berlin`", type: string}
    catch_up:
      description: How many missed slots run
      anyOf: [{enum: [last, none]}, {type: integer, minimum: 0, maximum: 1000}]
    each: {description: "In place of `when`: one run for each file that matches", $ref: "#/$defs/texts"}
    move_to: {description: The folder into which the file of an `each` moves, $ref: "#/$defs/text"}
    lock: {description: Intents with the same lock do not run at once, $ref: "#/$defs/text"}
    notify: {description: "`done` also sends each result to the channels of `notify`", const: done}
    webhook:
      description: Lets `POST /hooks/ID` run it
      type: object
      additionalProperties: false
      required: [secret, signature]
      properties:
        secret: {description: "The name of the secret that a caller must know", $ref: "#/$defs/variable"}
        signature: {description: "How a caller proves that it knows the secret", enum: [github, bearer]}
    settle: {description: How long the file of an `each` must have been still, $ref: "#/$defs/duration"}
    enabled: {description: "`false` pauses it", $ref: "#/$defs/flag"}
    connector: {description: "`shell`, `files`, `http`, `llm`, `mcp`, `agent`, or one in connectors/", $ref: "#/$defs/text"}
    with: {description: The settings of its connector, type: object}
    params:
      description: Typed values that a caller passes
      type: object
      maxProperties: 100
      propertyNames: {$ref: "#/$defs/variable"}
      additionalProperties: {anyOf: [{$ref: "#/$defs/kind"}, {$ref: "#/$defs/parameter"}, {type: "null"}]}
    handles: {description: Phrases by which a checkbox calls it, $ref: "#/$defs/texts"}
    once_per: {description: Parameters for whose values it is done only once, $ref: "#/$defs/texts"}
    inputs:
      description: Workspace paths and globs, and the results of other intents
      anyOf: [{$ref: "#/$defs/input"}, {type: array, maxItems: 1000, items: {$ref: "#/$defs/input"}}]
    edits: {description: "The paths, folders and globs that it may change", $ref: "#/$defs/texts"}
    repo:
      description: A Git repository to work on in a clone, and the branch to add to it
      type: object
      additionalProperties: false
      required: [path, branch]
      properties:
        path: {description: The repository's folder, $ref: "#/$defs/text"}
        branch: {description: "The new branch, such as `nightly/${date}`", $ref: "#/$defs/text"}
        base: {description: The branch or tag to start from; by default what is checked out, $ref: "#/$defs/text"}
    outputs:
      description: The files that it must make; `dir/` is a tree
      anyOf: [{$ref: "#/$defs/output"}, {type: array, maxItems: 1000, items: {$ref: "#/$defs/output"}}]
    needs: {description: What lies beyond its stage, $ref: "#/$defs/needs"}
    effect: {description: What it does beyond its stage, $ref: "#/$defs/effect"}
    idempotent: {description: It is safe to repeat, $ref: "#/$defs/flag"}
    budget: {description: The most that a run may take, $ref: "#/$defs/budget"}
    stop:
      description: When it stops for good
      type: object
      additionalProperties: false
      properties:
        after: {description: "After this many runs", type: integer, minimum: 1}
        until: {description: "After this day", $ref: "#/$defs/date"}
        failures: {description: "After this many failures in a row", type: integer, minimum: 1}
    approval: {description: "`required` asks a person before it runs, and `result` before its files change", enum: [required, result, none]}
    verify: {description: For a job with no other evidence, const: exit-code}
    on_failure: {description: The intent to call when a streak of bad ends begins, $ref: "#/$defs/text"}
    on_recovery: {description: The intent to call when that is over, $ref: "#/$defs/text"}
    overdue: {description: No `done` for this long needs a person, $ref: "#/$defs/duration"}
    record: {description: "`changes` only counts a run that ends as the last one did", enum: [all, changes]}
    priority:
      description: Its place in the queue; greater goes first
      anyOf: [{type: integer}, {enum: [lowest, low, normal, high, highest]}]
    runs_on: {description: The pool of workers that runs it, $ref: "#/$defs/text"}
    project: {description: Its group in the reports, $ref: "#/$defs/text"}
    env: {description: Fixed variables, $ref: "#/$defs/variables"}
    context:
      description: What a model is shown of memory, notes and artifacts
      anyOf:
        - {type: boolean}
        - {$ref: "#/$defs/texts"}
        - type: object
          additionalProperties: false
          properties:
            query: {description: "What to search for; by default the intent's prose", $ref: "#/$defs/text"}
            budget: {description: The most tokens that the pack may have, $ref: "#/$defs/figure"}
            from: {description: Where to search, anyOf: [{$ref: "#/$defs/shelf"}, {type: array, items: {$ref: "#/$defs/shelf"}}]}

policy:
  title: The front matter of an mdos policy
  type: [object, "null"]
  additionalProperties: false
  properties:
    mdos: {description: Marks the note as a policy, const: policy}
    limits: {description: Ceilings on each `budget`, $ref: "#/$defs/budget"}
    daily: {description: Totals for a day, $ref: "#/$defs/daily"}
    approvers: {description: The SSH public keys whose decisions count, $ref: "#/$defs/texts"}
    decide_from:
      description: "`note` lets a tick in the status note decide, and `ntfy` a button in a notification"
      anyOf: [{enum: [note, ntfy]}, {type: array, items: {enum: [note, ntfy]}}]

connector:
  title: The front matter of an mdos connector or MCP server
  type: object
  required: [mdos]
  additionalProperties: false
  properties:
    mdos: {description: What the note declares, enum: [connector, mcp]}
    command: {description: A program and its arguments; `./` is connectors/, $ref: "#/$defs/texts"}
    needs: {description: What lies beyond its stage, $ref: "#/$defs/needs"}
    effect: {description: What it does beyond its stage, $ref: "#/$defs/effect"}
    basis: {description: How its artifacts are known, enum: [observed, inferred]}
    sha256:
      description: The digest of its program, or of each file by name
      type: [string, object]
      additionalProperties: {type: string}
    with: {description: The JSON Schema for the `with` of its intents, type: [object, boolean]}
    url: {description: "In place of `command`: the address of an MCP server", type: string}
    headers: {description: Sent to that address, type: object, additionalProperties: {$ref: "#/$defs/text"}}
    env: {description: Variables for an MCP server's command, $ref: "#/$defs/variables"}
    read_only: {description: The MCP tools that change nothing, $ref: "#/$defs/texts"}
  if: {properties: {mdos: {const: mcp}}}
  then: {oneOf: [{required: [command]}, {required: [url]}], properties: {with: false}}
  else: {required: [command], properties: {url: false, headers: false, env: false, read_only: false}}

agent:
  title: The front matter of an mdos agent
  type: object
  required: [mdos]
  additionalProperties: false
  properties:
    mdos: {description: Marks the note as an agent's descriptor, const: agent}
    version: {description: Of this format, enum: [1, "1"]}
    name: {description: "By default the file's stem", $ref: "#/$defs/text"}
    persona: {description: "A note, or the text itself", type: string}
    model: {description: An entry of `models`, $ref: "#/$defs/text"}
    budget:
      description: For one conversation
      $ref: "#/$defs/budget"
      properties: {ram: false, output: false, attempts: false, files: false, disk: false, processes: false}
    daily: {description: Totals for a day, $ref: "#/$defs/daily"}
    enabled: {description: "`false` pauses it", $ref: "#/$defs/flag"}
    until: {description: The last day on which it acts, $ref: "#/$defs/date"}
    parent: {description: The agent that delegates to it, $ref: "#/$defs/text"}

settings:
  title: mdos.yaml
  type: [object, "null"]
  additionalProperties: false
  properties:
    workspace: {description: "The folder of notes, from the root", $ref: "#/$defs/text"}
    timezone: {description: "Such as `Europe/Berlin`; by default the system's", type: string}
    jobs: {description: Operations at once, type: integer, minimum: 1, maximum: 256}
    ignore: {description: Globs that are neither scanned nor watched, $ref: "#/$defs/texts"}
    tools: {description: "More folders of programs, which every job can read", $ref: "#/$defs/texts"}
    heartbeat: {description: Gets a GET after each sound cycle, type: string, pattern: "^https?://"}
    notify:
      description: The channels that are told when something needs a person
      anyOf: [{$ref: "#/$defs/channel"}, {type: array, maxItems: 20, items: {$ref: "#/$defs/channel"}}]
    remind: {description: How often the channels are told again of what is still open, $ref: "#/$defs/duration"}
    secrets:
      description: Where each secret comes from
      type: object
      propertyNames: {$ref: "#/$defs/variable"}
      additionalProperties: {$ref: "#/$defs/secret"}
    models: {description: "By name; `default` is the usual one", type: object, additionalProperties: {$ref: "#/$defs/model"}}
    resolve_items: {description: "`true` or an agent: its model reads items that no phrase fits", type: [boolean, string]}
    status_note: {description: The note of the workspace that shows where things stand, type: string}
    plain_checkboxes: {description: How `check` treats mistakes in checkboxes that do not opt in, enum: [error, warn]}
    signing_key: {description: The path of an SSH key that signs the ledger, type: string}
    nats: {description: The server between a root and its workers, $ref: "#/$defs/nats"}
    worker: {description: For `mdos worker`, $ref: "#/$defs/worker"}
    objects: {description: "Where new objects go: into packs, or each into a file of its own", enum: [loose, packed]}
    retention:
      description: How long `mdos gc` leaves things alone
      type: object
      additionalProperties: false
      properties:
        auto: {description: "A cycle does a share of that work about once a day", type: boolean}
        logs: {description: "How long logs are kept", $ref: "#/$defs/duration"}
        objects: {description: How long old artifacts are kept, $ref: "#/$defs/duration"}
        segments: {description: "How long until a file of the journal is compressed", $ref: "#/$defs/duration"}

channel:
  type: object
  additionalProperties: false
  properties:
    ntfy: {description: "The address of an ntfy topic, or a secret that holds it", type: [string, object]}
    token: {description: The secret with the ntfy token, type: [string, object]}
    reply: {description: "The topic to which buttons post; by default TOPIC-replies", type: [string, object]}
    reply_token: {description: The secret with a token that each button carries, type: [string, object]}
    mail: {description: The recipients, $ref: "#/$defs/texts"}
    smtp: {description: "`smtps://USER@HOST` or `smtp://USER@HOST`, or a secret that holds it", type: [string, object]}
    password: {description: The secret with the mail password, type: [string, object]}
    from: {description: The sender, type: string}
    webhook: {description: "The address of a Slack, Discord or Mattermost hook, or a secret that holds it", type: [string, object]}
    command: {description: A program that gets the message on standard input, $ref: "#/$defs/texts"}
    ca: {description: A file of the certificates to trust, type: string}
    remind: {description: In place of the root's `remind`, $ref: "#/$defs/duration"}

text: {type: [string, number, boolean]}
texts: {anyOf: [{$ref: "#/$defs/text"}, {type: array, maxItems: 1000, items: {$ref: "#/$defs/text"}}]}
flag: {enum: [true, false, "true", "false", "yes", "no", "on", "off"]}
date: {type: string, examples: ["2027-01-04"]}
duration: {type: string, pattern: "[0-9].*[A-Za-z]|:", examples: [90s, 10m, 1h30m, 30d]}
figure: {type: [number, string], minimum: 0, pattern: "[0-9]"}
effect: {enum: [none, read, write]}
kind: {enum: [string, integer, number, boolean]}
shelf: {enum: [memory, notes, artifacts]}
variable: {pattern: "^[A-Za-z_][A-Za-z0-9_]*$"}
variables:
  type: object
  propertyNames: {$ref: "#/$defs/variable"}
  additionalProperties: {type: [string, number, boolean, "null"]}

parameter:
  type: object
  additionalProperties: false
  properties:
    type: {description: "By default `string`", $ref: "#/$defs/kind"}
    default: {description: "The value if a caller gives none", $ref: "#/$defs/text"}
    required: {description: "`false` lets a caller leave it out", $ref: "#/$defs/flag"}
    description: {description: "What it is for, as a caller is told", $ref: "#/$defs/text"}
    enum: {description: "The only values that it may have", $ref: "#/$defs/texts"}
    pattern: {description: "A regular expression that a string must match", type: string}
    minimum: {description: "The least that a number may be", type: number}
    maximum: {description: "The most that a number may be", type: number}

input:
  anyOf:
    - {$ref: "#/$defs/text"}
    - type: object
      required: [from]
      additionalProperties: false
      properties:
        from: {description: "The intent whose verified outputs it takes", $ref: "#/$defs/text"}
        path: {description: "Take only this one of those outputs", $ref: "#/$defs/text"}
        max_age: {description: "Wait while that intent's last result is older than this", $ref: "#/$defs/duration"}

output:
  anyOf:
    - {$ref: "#/$defs/text"}
    - type: object
      required: [path]
      additionalProperties: false
      properties:
        path: {description: "The file, from the top of the workspace; `dir/` is a tree", $ref: "#/$defs/text"}
        schema: {description: "A JSON Schema, or the workspace path of one", type: [object, boolean, string]}
        mode: {description: "`append` adds to a note, and `create` leaves a file that is there already", enum: [replace, append, create]}
        optional: {description: The job need not write it, $ref: "#/$defs/flag"}
        under: {description: The heading below which text is appended, $ref: "#/$defs/text"}

needs:
  type: object
  additionalProperties: false
  properties:
    read: {description: "Paths on the machine that it may read, without wildcards", $ref: "#/$defs/texts"}
    write: {description: "Paths outside the workspace that it may change, without wildcards", $ref: "#/$defs/texts"}
    network: {description: "Each `host`, `host:port` or `*`", type: [string, array], items: {type: string}, maxItems: 50}
    models: {description: "Entries of `models` in mdos.yaml, to call through the gateway", $ref: "#/$defs/texts"}
    sockets: {description: Paths of Unix sockets, $ref: "#/$defs/texts"}
    processes: {description: "See the machine's processes", $ref: "#/$defs/flag"}
    secrets: {description: Names from `secrets` in mdos.yaml, $ref: "#/$defs/texts"}
    memory: {description: "Whether it may read the memory, write to it, or both", anyOf: [{$ref: "#/$defs/flag"}, {enum: [read, write]}, {type: array, items: {enum: [read, write]}}]}
    home: {description: A HOME of its own that lasts, $ref: "#/$defs/flag"}
    unconfined: {description: No sandbox, $ref: "#/$defs/flag"}

budget:
  type: object
  additionalProperties: false
  properties:
    time: {description: "How long an attempt may take; by default 10 minutes", $ref: "#/$defs/duration"}
    ram: {description: "The most memory", $ref: "#/$defs/figure", examples: [500MB]}
    output: {description: "The most bytes of its artifacts and edited files", $ref: "#/$defs/figure", examples: [10MB]}
    attempts: {description: "How many tries, the first included; by default 1", type: integer, minimum: 1, maximum: 100}
    tokens: {description: "The most tokens of a model", $ref: "#/$defs/figure"}
    calls: {description: "The most calls to a model or a tool", $ref: "#/$defs/figure"}
    cost: {description: "The most that an attempt may cost", $ref: "#/$defs/figure"}
    daily_cost: {description: "The most that its runs may cost in a day", $ref: "#/$defs/figure"}
    files: {description: "The most files that it may write, change, move or delete", $ref: "#/$defs/figure"}
    disk: {description: "The most bytes in its stage", $ref: "#/$defs/figure", examples: [5GB]}
    processes: {description: "The most processes at once", $ref: "#/$defs/figure"}

daily:
  type: object
  additionalProperties: false
  properties:
    runs: {description: "The most runs in a day", $ref: "#/$defs/figure"}
    tokens: {description: "The most tokens in a day", $ref: "#/$defs/figure"}
    cost: {description: "The most cost in a day", $ref: "#/$defs/figure"}

model:
  type: object
  required: [api, model]
  additionalProperties: false
  properties:
    api: {description: "The protocol that it speaks", enum: [openai, anthropic, gemini]}
    url: {description: "Its address; by default that of the API's maker", type: string}
    model: {description: "The provider's name for the model", $ref: "#/$defs/text"}
    key: {description: The name of a secret, type: string}
    price:
      description: For a million tokens
      anyOf:
        - {const: 0}
        - type: object
          required: [input, output]
          additionalProperties: false
          properties:
            input: {description: "For a million tokens that it reads", $ref: "#/$defs/figure"}
            output: {description: "For a million tokens that it writes", $ref: "#/$defs/figure"}
    options: {description: Further members of each request, type: object}

secret:
  type: object
  minProperties: 1
  maxProperties: 1
  additionalProperties: false
  properties:
    env: {description: "The environment variable that holds it", type: string}
    file: {description: "The file that holds it", type: string}
    command: {description: "A program that prints it", $ref: "#/$defs/texts"}

nats:
  type: object
  required: [url]
  additionalProperties: false
  properties:
    url: {description: "The address of the server, or several", $ref: "#/$defs/texts"}
    user: {description: "The name to log in with", $ref: "#/$defs/text"}
    password: {description: "Where that user's password comes from", $ref: "#/$defs/secret"}
    token: {description: "Where a token to log in with comes from", $ref: "#/$defs/secret"}
    credentials: {description: A .creds file or the seed of an NKey, anyOf: [{type: string}, {$ref: "#/$defs/secret"}]}
    ca: {description: The PEM file of the authority that signed the server's certificate, type: string}
    cert: {description: The PEM file of this machine's certificate, type: string}
    key: {description: The PEM file of its key, type: string}
    lease: {description: How long a worker may be silent, $ref: "#/$defs/duration"}

worker:
  type: object
  additionalProperties: false
  properties:
    trusts: {description: The public keys of roots, $ref: "#/$defs/texts"}
    cache: {description: The most bytes of inputs to keep, $ref: "#/$defs/figure"}
