import { locate } from '../model/contents.js';
import { type Key, Refusal } from '../model/documents.js';
import { bodyOf, DOCUMENT_KEYS, SCRATCH } from './dice.js';
import { erase, optionsFor, put } from './document-operations.js';
import { type Operation, operation } from './operation.js';

type Method = 'insert' | 'upsert' | 'replace' | 'remove';

export const BATCH_OPERATIONS: Record<string, Operation> = {
  upsertBatch: batchOf(
    ['upsert'],
    DOCUMENT_KEYS.filter((key) => !key.startsWith(SCRATCH)),
  ),
  // Half are upserts, or few batches would meet all their conditions.
  mixedBatch: batchOf(['upsert', 'upsert', 'upsert', 'insert', 'replace', 'remove'], DOCUMENT_KEYS),
};

function batchOf(methods: readonly Method[], candidates: readonly Key[]): Operation {
  return operation({
    weight: 6,
    generate(dice) {
      const { random } = dice;
      const keys = random.sample(candidates, random.integer(2, 5));
      const parts = keys.map((key) => ({
        key,
        method: random.pick(methods),
        value: dice.value(key),
      }));
      return { keys, parts };
    },
    async perform(bucket, { parts }, options) {
      const batch = bucket.batch();
      for (const { key, method, value } of parts) {
        const [collection, id] = locate(bucket, key);
        if (method === 'remove') batch.remove(collection, id);
        else batch[method](collection, id, bodyOf(value), optionsFor(value));
      }
      return { results: await batch.commit(options) };
    },
    effect(draft, { parts }) {
      // Of several unmet conditions, the store may name any.
      const codes: string[] = [];
      for (const { key, method, value } of parts) {
        try {
          if (method === 'remove') erase(draft, key);
          else put(draft, method, key, value);
        } catch (error) {
          if (!(error instanceof Refusal)) throw error;
          codes.push(...error.codes);
        }
      }
      if (codes.length > 0) throw new Refusal(...codes);
    },
  });
}
