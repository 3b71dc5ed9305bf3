// Runs the uvu suites side by side, each in a process of its own. Arguments pick suites by any part
// of their path, such as `scan/`. With --cluster it runs those in cluster/, which need etcd.
import { execFile } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { sep } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs, stripVTControlCharacters } from 'node:util';

/** Only so that a hang ends as a failure. */
const SUITE_MS_MAX = 10 * 60_000;
/** These start first, or one of them would be left running alone at the end. */
const SLOW = /moves|commands|crash\/|damage|cli\/|replication\/|compaction\/|scan\//;
/** It holds a cluster to a promise in seconds, so it gets the machine to itself. */
const ALONE = 'cluster/failover.test.js';

// The tests bring their own certificates, and Node 20 would parse these at each of many starts.
delete process.env.NODE_EXTRA_CA_CERTS;

const { values, positionals: wanted } = parseArgs({
  options: { cluster: { type: 'boolean', default: false } },
  allowPositionals: true,
});
const folder = new URL('.', import.meta.url);
const queue = readdirSync(folder, { recursive: true })
  .map((name) => name.replaceAll(sep, '/'))
  .filter((name) => name.endsWith('.test.js'))
  .filter((name) => name.startsWith('cluster/') === values.cluster)
  .filter((name) => wanted.length === 0 || wanted.some((part) => name.includes(part)))
  .sort((a, b) => SLOW.test(b) - SLOW.test(a));
const totals = { Total: 0, Passed: 0, Skipped: 0 };
const failed = [];

async function runSuite(name) {
  const startedAt = performance.now();
  const [error, output] = await new Promise((resolve) => {
    const options = { timeout: SUITE_MS_MAX, killSignal: 'SIGKILL', maxBuffer: Infinity };
    execFile(process.execPath, [fileURLToPath(new URL(name, folder))], options, (...results) =>
      resolve([results[0], stripVTControlCharacters(results[1] + results[2])]),
    );
  });
  const countOf = (label) =>
    Number(output.match(new RegExp(`^  ${label}: +(\\d+)$`, 'm'))?.[1] ?? 0);
  for (const label in totals) totals[label] += countOf(label);
  // A suite that ends early, as when a promise never settles, prints no totals and exits with 0.
  const isOk = error === null && countOf('Total') > 0 && countOf('Passed') === countOf('Total');
  const seconds = ((performance.now() - startedAt) / 1000).toFixed(1);
  console.log(
    `${isOk ? 'ok  ' : 'FAIL'} ${name} (${countOf('Passed')} / ${countOf('Total')}, ${seconds} s)`,
  );
  if (isOk) return;
  failed.push(name);
  console.log(output);
}

if (queue.includes(ALONE)) await runSuite(...queue.splice(queue.indexOf(ALONE), 1));
// One more than the cores, since suites spend part of their time waiting.
const lanes = Array.from({ length: availableParallelism() + 1 }, async () => {
  while (queue.length > 0) await runSuite(queue.shift());
});
await Promise.all(lanes);

console.log();
for (const [label, count] of Object.entries(totals))
  console.log(`  ${`${label}:`.padEnd(11)}${count}`);
console.log(`  Duration:  ${performance.now().toFixed(2)}ms`);
if (failed.length > 0) console.log(`\nFailed: ${failed.join(', ')}`);
if (failed.length > 0 || totals.Total === 0) process.exitCode = 1;
