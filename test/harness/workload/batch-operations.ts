import type { Bucket } from '../../../engine/api/bucket.js';
import type { WriteOptions } from '../../../engine/api/options.js';
import { locate } from '../model/contents.js';
import { type Key, Refusal } from '../model/documents.js';
import { contentOf, type Dice, DOCUMENT_KEYS, SCRATCH, type Value } from './dice.js';
import { erase, optionsFor, put } from './document-operations.js';
import { type Answer, type Args, type Operation, operation } from './operation.js';

type Method = 'insert' | 'upsert' | 'replace' | 'remove';

interface Part {
  key: Key;
  method: Method;
  value: Value;
}

interface BatchArgs extends Args {
  parts: Part[];
}

export const BATCH_OPERATIONS: Record<string, Operation> = {
  upsertBatch: batchOf(
    6,
    someOf(
      ['upsert'],
      DOCUMENT_KEYS.filter((key) => !key.startsWith(SCRATCH)),
    ),
  ),
  // Half are upserts, or few batches would meet all their conditions.
  mixedBatch: batchOf(
    6,
    someOf(['upsert', 'upsert', 'upsert', 'insert', 'replace', 'remove'], DOCUMENT_KEYS),
  ),
  transaction: batchOf(
    6,
    someOf(['upsert', 'upsert', 'upsert', 'insert', 'replace', 'remove'], DOCUMENT_KEYS),
    inTransaction,
  ),
  /** A few of these bring a codebook about. The plan gives it its weight. */
  restock: batchOf(0, (dice) => dice.stock().map((part) => ({ ...part, method: 'upsert' }))),
};

function someOf(methods: readonly Method[], candidates: readonly Key[]): (dice: Dice) => Part[] {
  return (dice) => {
    const { random } = dice;
    const keys = random.sample(candidates, random.integer(2, 5));
    return keys.map((key) => ({ key, method: random.pick(methods), value: dice.value(key) }));
  };
}

async function inBatch(
  bucket: Bucket,
  { parts }: BatchArgs,
  options: WriteOptions,
): Promise<Answer> {
  const batch = bucket.batch();
  for (const { key, method, value } of parts) {
    const [collection, id] = locate(bucket, key);
    if (method === 'remove') batch.remove(collection, id);
    else batch[method](collection, id, contentOf(value), optionsFor(value));
  }
  return { results: await batch.commit(options) };
}

/** It gives no results, since its CAS values say nothing of its place in the order of commits. */
async function inTransaction(
  bucket: Bucket,
  { parts }: BatchArgs,
  options: WriteOptions,
): Promise<Answer> {
  await bucket.transaction(async (tx) => {
    for (const { key, method, value } of parts) {
      const [collection, id] = locate(bucket, key);
      const docs = tx.collection(collection);
      await (method === 'remove'
        ? docs.remove(id)
        : docs[method](id, contentOf(value), optionsFor(value)));
    }
  }, options);
  return {};
}

function batchOf(
  weight: number,
  chooseParts: (dice: Dice) => Part[],
  perform: typeof inBatch = inBatch,
): Operation {
  return operation({
    weight,
    generate(dice) {
      const parts = chooseParts(dice);
      return { keys: parts.map(({ key }) => key), parts };
    },
    perform,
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
