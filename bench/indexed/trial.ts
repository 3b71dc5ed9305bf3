/** One store's run through the workloads on accounts. Every answer is checked. */
import { ok, strictEqual } from 'node:assert';
import { keyOf, scramble } from '../documents.js';
import { answerParent } from '../measure/child.js';
import { backgroundSeconds, bytesOnDisk } from '../measure/footprint.js';
import { time } from '../measure/timing.js';
import { account, type AccountStore, emailOf, PAGE_ROWS } from './accounts.js';
import { stores } from './stores.js';

export interface Trial {
  store: keyof typeof stores;
  folder: string;
  documents: number;
  seconds: number;
}

/** Calls a second, but for `diskBytes`. */
export type Rates = Record<
  'load' | 'lookups' | 'pages' | 'transfers' | 'groupedTransfers' | 'diskBytes',
  number
>;

const CLIENTS: number = 64;
const QUIET_MS: number = 500;

await answerParent(async ({ store: name, folder, documents, seconds }: Trial): Promise<Rates> => {
  const store = await stores[name](folder);
  let total = 0;
  const load = await time({
    width: 1000,
    count: documents,
    call(id) {
      const added = account(id);
      total += added.balance;
      return store.add(keyOf(id), added);
    },
    finish: store.persisted,
  });
  await backgroundSeconds(QUIET_MS);
  const diskBytes = bytesOnDisk(folder);

  const readRate = async (read: (id: number) => Promise<void>): Promise<number> => {
    const run = (salt: number): ReturnType<typeof time> =>
      time({ width: 1, seconds, call: (index) => read(scramble(index ^ salt) % documents) });
    await run(1 << 30);
    return (await run(0)).perSecond;
  };
  const lookups = await readRate(async (id) =>
    strictEqual((await store.byEmail(emailOf(id)))?.id, id),
  );
  const pages = await readRate(async (id) => {
    const { city, joined } = account(id);
    const rows = await store.page(city, joined);
    ok(rows.length <= PAGE_ROWS && rows[0]!.joined === joined && rows.at(-1)!.city === city);
  });

  const transferRate = async (transfer: AccountStore['transfer']): Promise<number> => {
    const call = (index: number): unknown => {
      const from = scramble(index) % documents;
      return transfer(
        keyOf(from),
        keyOf((from + 1 + (scramble(~index) % (documents - 1))) % documents),
      );
    };
    return (await time({ width: CLIENTS, seconds: 2 * seconds, call })).perSecond;
  };
  const transfers = await transferRate(store.transfer);
  const groupedTransfers = store.transferInGroup
    ? await transferRate(store.transferInGroup)
    : transfers;
  strictEqual(await store.totalBalance(), total);
  await store.close();
  return { load: load.perSecond, lookups, pages, transfers, groupedTransfers, diskBytes };
});
