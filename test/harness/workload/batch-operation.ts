import { locate } from '../model/contents.js';
import { Refusal } from '../model/documents.js';
import { bodyOf, DOCUMENT_KEYS } from './dice.js';
import { erase, optionsFor, put } from './document-operations.js';
import { type Operation, operation } from './operation.js';

/** Mostly upserts, or few batches would meet all their conditions. */
const METHODS = ['upsert', 'upsert', 'upsert', 'upsert', 'insert', 'replace', 'remove'] as const;

export const BATCH: Operation = operation({
  weight: 10,
  generate(dice) {
    const { random } = dice;
    const keys = random.sample(DOCUMENT_KEYS, random.integer(2, 5));
    const parts = keys.map((key) => ({
      key,
      method: random.pick(METHODS),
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
