/** One service's run through gets and writes. Every answer of a get is checked. */
import { strictEqual } from 'node:assert';
import { customer, keyOf, scramble } from '../documents.js';
import { answerParent } from '../measure/child.js';
import { time } from '../measure/timing.js';
import { services } from './services.js';

interface Trial {
  store: keyof typeof services;
  folder: string;
  documents: number;
  seconds: number;
}

/** Calls a second, by the workload's title. */
export type Rates = Record<string, number>;

const WIDTHS: readonly number[] = [1, 64];

await answerParent(async ({ store, folder, documents, seconds }: Trial): Promise<Rates> => {
  const service = await services[store](folder);
  const rates: Rates = {};
  let calls = 0;
  const measure = async (title: string, call: (id: number) => Promise<unknown>): Promise<void> => {
    for (const width of WIDTHS) {
      const load = { width, call: (): unknown => call(calls++) };
      await time({ ...load, seconds: seconds / 3 });
      rates[`${title}, ${width} in flight`] = (await time({ ...load, seconds })).perSecond;
    }
  };
  // The keys come in turn, so no write meets a durable one on the same key.
  const write = (count: number): Promise<unknown> =>
    service.set(keyOf(count % documents), customer(count % documents, count));
  try {
    await time({ width: 256, count: documents, call: write });
    await measure('Gets', async (count) => {
      const id = scramble(count) % documents;
      strictEqual((await service.get(keyOf(id))).id, id);
    });
    await measure('Plain writes', write);
    await service.makeDurable();
    await measure('Durable writes', write);
  } finally {
    await service.close();
  }
  return rates;
});
