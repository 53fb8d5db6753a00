-- Signed documents: JSON, with an Ed25519 signature over the table's name, the id and the body.
CREATE TABLE anchor (id INTEGER PRIMARY KEY, body TEXT, signature BLOB);
CREATE TABLE ledger (id INTEGER PRIMARY KEY, body TEXT, signature BLOB);
CREATE TABLE run (id INTEGER PRIMARY KEY, label TEXT, started INTEGER, body TEXT, signature BLOB);
CREATE UNIQUE INDEX run_by_label ON run (label);
CREATE TABLE head (id INTEGER PRIMARY KEY, body TEXT, signature BLOB);
CREATE TABLE checkpoint (id INTEGER PRIMARY KEY, body TEXT, signature BLOB);

-- A run's aggregates. Its head has their hash.
CREATE TABLE digest (id INTEGER PRIMARY KEY, body TEXT);

-- Chained rows, only ever appended. An id is (run.id << 36) + the row's number in the run, and
-- rows refer to each other by that number. Times are nanoseconds since run.started.
CREATE TABLE string (id INTEGER PRIMARY KEY, value TEXT, tag INTEGER);
CREATE TABLE ruling (id INTEGER PRIMARY KEY, action TEXT, decision TEXT, rules TEXT, policy INTEGER,
  marks TEXT, gained TEXT, severity TEXT, install_script INTEGER, tag INTEGER);
CREATE TABLE policy (id INTEGER PRIMARY KEY, version INTEGER, time INTEGER, author TEXT, change TEXT,
  text TEXT, rules TEXT, rule_sets TEXT, marks TEXT, tag INTEGER);
CREATE TABLE process (id INTEGER PRIMARY KEY, pid INTEGER, boot_time INTEGER, parent INTEGER,
  time INTEGER, image INTEGER, tag INTEGER);
CREATE INDEX process_by_pid ON process (pid);
CREATE INDEX process_by_parent ON process (parent);
CREATE TABLE image (id INTEGER PRIMARY KEY, process INTEGER, time INTEGER, after_seq INTEGER,
  program TEXT, arguments TEXT, folder TEXT, depth INTEGER, lineage INTEGER, origin INTEGER, tag INTEGER);
CREATE INDEX image_by_process ON image (process);
CREATE TABLE exit (id INTEGER PRIMARY KEY, process INTEGER, time INTEGER, status INTEGER, tag INTEGER);
CREATE INDEX exit_by_process ON exit (process);
CREATE TABLE event (id INTEGER PRIMARY KEY, time INTEGER, ruling INTEGER, pid INTEGER, process INTEGER,
  program INTEGER, prefix INTEGER, name TEXT, detail INTEGER, count INTEGER, tag INTEGER);
CREATE TABLE gap (id INTEGER PRIMARY KEY, first INTEGER, last INTEGER, after_seq INTEGER, lost INTEGER,
  denials INTEGER, tag INTEGER);
CREATE TABLE block (id INTEGER PRIMARY KEY, first INTEGER, last INTEGER, kinds INTEGER, bits BLOB,
  tag INTEGER);
-- The subject is an event's id, or an image's id negated.
CREATE TABLE program_hash (id INTEGER PRIMARY KEY, subject INTEGER, sha256 TEXT, identity TEXT,
  tag INTEGER);
CREATE INDEX program_hash_by_subject ON program_hash (subject);
CREATE INDEX program_hash_by_identity ON program_hash (identity) WHERE identity IS NOT NULL;

-- The public views.
CREATE VIEW runs AS SELECT
  r.label AS id,
  json_extract(r.body, '$.about.name') AS name,
  json_extract(r.body, '$.about.command') AS command,
  json_extract(r.body, '$.about.workspace') AS workspace,
  json_extract(r.body, '$.about.agent') AS agent,
  json_extract(r.body, '$.about.user') AS user,
  json_extract(r.body, '$.about.uid') AS uid,
  json_extract(r.body, '$.about.host') AS host,
  json_extract(r.body, '$.about.kernel') AS kernel,
  json_extract(r.body, '$.about.backend') AS backend,
  json_extract(r.body, '$.about.mode') AS mode,
  json_extract(r.body, '$.about.version') AS version,
  strftime('%Y-%m-%dT%H:%M:%fZ', r.started / 1e9, 'unixepoch') AS started,
  strftime('%Y-%m-%dT%H:%M:%fZ', json_extract(h.body, '$.ended') / 1e9, 'unixepoch') AS ended,
  json_extract(h.body, '$.status') AS status,
  json_extract(h.body, '$.exit_code') AS exit_code,
  json_extract(h.body, '$.signal') AS signal,
  json_extract(h.body, '$.totals.events') AS events,
  json_extract(h.body, '$.totals.operations') AS operations,
  json_extract(h.body, '$.totals.denied') AS denied,
  json_extract(h.body, '$.totals.would_deny') AS would_deny,
  json_extract(h.body, '$.totals.lost') AS lost,
  json_extract(h.body, '$.totals.worst_finding') AS worst_finding,
  json_extract(h.body, '$.usage.peak_memory') AS peak_memory,
  json_extract(h.body, '$.usage.peak_pids') AS peak_pids,
  json_extract(h.body, '$.usage.cpu_microseconds') AS cpu_microseconds
FROM run r JOIN head h ON h.id = r.id;

CREATE VIEW events AS SELECT
  r.label AS run,
  e.id - (r.id << 36) AS seq,
  strftime('%Y-%m-%dT%H:%M:%fZ', (r.started + e.time) / 1e9, 'unixepoch') AS time,
  k.action AS action,
  coalesce(f.value, '') || e.name AS resource,
  k.decision AS decision,
  k.rules AS rules,
  e.pid AS pid,
  coalesce(p.value, '') AS program,
  e.count AS count,
  nullif(e.process, 0) AS process,
  k.policy AS policy,
  k.marks AS marks,
  k.gained AS gained,
  d.value AS detail,
  (SELECT sha256 FROM program_hash WHERE subject = e.id AND k.action = 'exec') AS sha256
FROM run r CROSS JOIN event e ON e.id > r.id << 36 AND e.id < (r.id + 1) << 36
LEFT JOIN ruling k ON k.id = (r.id << 36) + e.ruling
LEFT JOIN string f ON f.id = (r.id << 36) + e.prefix
LEFT JOIN string p ON p.id = (r.id << 36) + e.program
LEFT JOIN string d ON d.id = (r.id << 36) + e.detail;

CREATE VIEW processes AS SELECT
  r.label AS run,
  p.id - (r.id << 36) AS process,
  p.pid AS pid,
  nullif(p.parent, 0) AS parent,
  strftime('%Y-%m-%dT%H:%M:%fZ', (r.started + p.time) / 1e9, 'unixepoch') AS started,
  strftime('%Y-%m-%dT%H:%M:%fZ', (r.started + x.time) / 1e9, 'unixepoch') AS ended,
  i.program AS program,
  i.arguments AS arguments,
  i.folder AS folder,
  (SELECT sha256 FROM program_hash WHERE subject = -i.id) AS sha256,
  CASE WHEN x.status & 127 = 0 THEN x.status >> 8 & 255 END AS exit_code,
  nullif(x.status & 127, 0) AS signal
FROM run r CROSS JOIN process p ON p.id > r.id << 36 AND p.id < (r.id + 1) << 36
LEFT JOIN image i ON i.id = coalesce(
  (SELECT max(id) FROM image
    WHERE process = p.id - (r.id << 36) AND id > r.id << 36 AND id < (r.id + 1) << 36),
  (r.id << 36) + p.image)
LEFT JOIN exit x ON x.id =
  (SELECT max(id) FROM exit
    WHERE process = p.id - (r.id << 36) AND id > r.id << 36 AND id < (r.id + 1) << 36);

CREATE VIEW gaps AS SELECT
  r.label AS run,
  strftime('%Y-%m-%dT%H:%M:%fZ', (r.started + g.first) / 1e9, 'unixepoch') AS started,
  strftime('%Y-%m-%dT%H:%M:%fZ', (r.started + g.last) / 1e9, 'unixepoch') AS ended,
  g.after_seq AS after_seq,
  g.lost AS lost,
  g.denials AS denials
FROM run r CROSS JOIN gap g ON g.id > r.id << 36 AND g.id < (r.id + 1) << 36;

CREATE VIEW policies AS SELECT
  r.label AS run,
  p.version AS version,
  strftime('%Y-%m-%dT%H:%M:%fZ', (r.started + p.time) / 1e9, 'unixepoch') AS time,
  p.author AS author,
  p.change AS change,
  p.text AS text
FROM run r CROSS JOIN policy p ON p.id > r.id << 36 AND p.id < (r.id + 1) << 36;
