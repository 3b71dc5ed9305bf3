/** Workers of `node:cluster` under load, of which the owner is killed and started anew, again and again. */
import { ok, strictEqual } from 'node:assert';
import cluster, { type Worker } from 'node:cluster';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { type FolderInUseError, open } from '../../engine/index.js';
import { customer, keyOf } from '../documents.js';
import { answerParent } from '../measure/child.js';
import { millisecondsOf, time } from '../measure/timing.js';
import {
  ACCOUNTS,
  BALANCE,
  LANES,
  type Order,
  type Setting,
  storeIn,
  tallyFileIn,
  WORKERS,
} from './takeover-plan.js';

export interface Takeovers {
  /** From each kill until every worker that is left has had a write answered. */
  takeoverMs: number[];
  counted: number;
  transfers: number;
  ambiguous: number;
}

const LOAD_MS_MAX: number = 300;

await answerParent(
  async ({ kills, ...setting }: Setting & { kills: number }): Promise<Takeovers> => {
    const store = storeIn(setting.folder);
    await fill(store, setting.documents);
    writeFileSync(tallyFileIn(setting.folder), new Float64Array(WORKERS * LANES));
    cluster.setupPrimary({ exec: fileURLToPath(new URL('./takeover-worker.js', import.meta.url)) });
    cluster.on('exit', (_worker, code) => ok(!code, 'a worker has found a wrong answer'));

    let ambiguous = 0;
    const start = async (slot: number): Promise<Worker> => {
      const worker = cluster.fork({ SETTING: JSON.stringify({ ...setting, slot }) });
      await once(worker, 'message');
      return worker;
    };
    const tell = async (worker: Worker, order: Order): Promise<void> => {
      worker.send(order);
      const [count] = (await once(worker, 'message')) as [number];
      ambiguous += count;
    };
    const workers = await Promise.all(Array.from({ length: WORKERS }, (_, slot) => start(slot)));
    const takeoverMs: number[] = [];
    while (takeoverMs.length < kills) {
      await sleep(LOAD_MS_MAX * Math.random());
      const { pid } = (await open(store).catch((error: unknown) => error)) as FolderInUseError;
      const slot = workers.findIndex((worker) => worker.process.pid === pid);
      const owner = workers[slot]!;
      takeoverMs.push(
        await millisecondsOf(async () => {
          owner.process.kill('SIGKILL');
          await once(owner, 'exit');
          await Promise.all(
            workers.filter((each) => each !== owner).map((each) => tell(each, 'write')),
          );
        }),
      );
      workers[slot] = await start(slot);
    }
    await Promise.all(workers.map((worker) => tell(worker, 'stop')));
    cluster.disconnect();
    return { takeoverMs, ambiguous, ...(await checkTotals(setting)) };
  },
);

async function fill(store: string, documents: number): Promise<void> {
  const bucket = await open(store);
  const docs = bucket.defaultCollection();
  await time({
    width: 1000,
    count: documents,
    call: (id) => docs.upsert(keyOf(id), customer(id, 0)),
  });
  await time({ width: 1000, count: ACCOUNTS, call: (id) => docs.upsert(`account:${id}`, BALANCE) });
  await bucket.close();
}

async function checkTotals({ folder }: Setting): Promise<Pick<Takeovers, 'counted' | 'transfers'>> {
  const bucket = await open(storeIn(folder));
  const docs = bucket.defaultCollection<number>();
  const tallies = readFileSync(tallyFileIn(folder));
  const totals = { counted: 0, transfers: 0 };
  for (let index = 0; index < WORKERS * LANES; index++) {
    const lane = index % LANES;
    const { content } = await docs.get(`count:${Math.floor(index / LANES)}:${lane}`);
    strictEqual(content, tallies.readDoubleLE(8 * index));
    totals[lane === LANES - 1 ? 'transfers' : 'counted'] += content;
  }
  strictEqual((await docs.get('transfers')).content, totals.transfers);
  const accounts = await docs.scan({ prefix: 'account:' });
  strictEqual(
    accounts.reduce((sum, { content }) => sum + content, 0),
    ACCOUNTS * BALANCE,
  );
  await bucket.close();
  return totals;
}
