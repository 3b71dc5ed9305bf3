/** The process that reads a Level or LMDB store: once to check all of it, then to send it. */
import { on } from 'node:events';
import { messageOf } from '../errors.js';
import type { ExportEntry } from '../export-line.js';
import { STOP_SIGNALS } from '../interruption.js';
import type { ForeignStore } from './foreign-store.js';
import type { ReaderJob, ReaderMessage } from './migration.js';
import { Plan } from './plan.js';

const BATCH_ENTRIES_MAX: number = 1000;
const BATCH_BYTES_MAX: number = 1024 * 1024;

async function openStore(job: ReaderJob): Promise<ForeignStore> {
  return job.from === 'level'
    ? (await import('./level-store.js')).openLevel(job)
    : (await import('./lmdb-store.js')).openLmdb(job);
}

async function* messages(job: ReaderJob): AsyncGenerator<ReaderMessage> {
  const store = await openStore(job);
  const plan = new Plan(job);
  for await (const pair of store.pairs()) plan.admit(pair);
  plan.checkComplete();
  for (const text of plan.notes()) yield { type: 'note', text };

  const { total } = plan;
  let entries: ExportEntry[] = [];
  let bytes = 0;
  for await (const pair of store.pairs()) {
    const entry = plan.entryOf(pair);
    entries.push(entry);
    bytes += entry.document.body.length;
    if (entries.length < BATCH_ENTRIES_MAX && bytes < BATCH_BYTES_MAX) continue;
    yield { type: 'entries', entries, total };
    [entries, bytes] = [[], 0];
  }
  yield { type: 'entries', entries, total };
}

// Ctrl-C reaches both processes. The command ends this one, and so knows why it ended.
for (const name of STOP_SIGNALS) process.on(name, () => {});
process.on('disconnect', () => process.exit());

const requests: AsyncIterator<unknown> = on(process, 'message');
async function send(message: ReaderMessage): Promise<void> {
  await requests.next();
  process.send!(message);
}

try {
  for await (const message of messages(JSON.parse(process.argv[2]!) as ReaderJob)) {
    await send(message);
  }
  await send({ type: 'end' });
} catch (error) {
  await send({ type: 'failure', text: messageOf(error) });
}
