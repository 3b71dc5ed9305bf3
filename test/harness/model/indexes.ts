/** What an index should give, worked out from a scan with none of the engine's encoding. */
import type { Bucket } from '../../../engine/api/bucket.js';
import type { IndexInfo } from '../../../engine/api/index-definitions.js';
import type { SnapshotCollection } from '../../../engine/api/snapshot.js';
import { Violation } from '../violation.js';
import { verbatim } from './contents.js';

type Value = null | boolean | number | string;

/** Checks every index against one snapshot, so writes may go on. Gives how many entries they had. */
export async function checkIndexes(
  bucket: Bucket,
  collections: readonly string[],
): Promise<number> {
  const snapshot = await bucket.snapshot();
  let entries = 0;
  try {
    for (const path of collections) {
      const collection = snapshot.collection(path);
      for (const info of await collection.listIndexes())
        entries += await checkIndex(collection, info);
    }
  } finally {
    await snapshot.close();
  }
  return entries;
}

async function checkIndex(
  collection: SnapshotCollection,
  { name, on, unique }: IndexInfo,
): Promise<number> {
  const documents = await collection.scan({ transcoder: verbatim(0) });
  const entries = documents
    .flatMap(({ id, content }) => tuplesOf(jsonIn(content), on).map((values) => ({ id, values })))
    .sort((a, b) => compareTuples([...a.values, a.id], [...b.values, b.id]));
  const expected = entries.map(({ id }) => id);
  const index = collection.index(name);
  const given = {
    rows: (await index.find(undefined, { transcoder: verbatim(0) })).map(({ id }) => id),
    'ids in reverse': (await index.find(undefined, { idsOnly: true, reverse: true }))
      .map(({ id }) => id)
      .reverse(),
  };
  for (const [how, ids] of Object.entries(given)) {
    if (JSON.stringify(ids) === JSON.stringify(expected)) continue;
    throw new Violation(
      'secondary-index',
      `index ${name} gave the ${how} [${ids}], and its documents make [${expected}]`,
    );
  }
  const duplicate = entries.find(
    ({ values }, at) =>
      at > 0 && !values.includes(null) && compareTuples(values, entries[at - 1]!.values) === 0,
  );
  if (unique && duplicate !== undefined)
    throw new Violation(
      'secondary-index',
      `the unique index ${name} has ${duplicate.values} twice`,
    );
  return entries.length;
}

function jsonIn(latin1: string): unknown {
  try {
    return JSON.parse(Buffer.from(latin1, 'latin1').toString());
  } catch {
    return undefined;
  }
}

/** It knows only the paths that the harness uses: names, of which any may end in `[]`. */
export function tuplesOf(json: unknown, paths: readonly string[]): Value[][] {
  let tuples: Value[][] = [[]];
  for (const [field, path] of paths.entries()) {
    let found = [json];
    for (const step of path.split('.')) {
      const name = step.replace('[]', '');
      found = found.map((each) => (Array.isArray(each) ? undefined : Object(each)[name]));
      if (name !== step) found = found.flatMap((each) => (Array.isArray(each) ? each : []));
    }
    const values = [...new Set(found)].filter(
      (each) => each === null || (each !== undefined && typeof each !== 'object'),
    ) as Value[];
    if (values.length === 0 && field > 0) values.push(null);
    tuples = tuples.flatMap((tuple) => values.map((value) => [...tuple, value]));
  }
  return tuples;
}

export function compareTuples(a: readonly Value[], b: readonly Value[]): number {
  const rankOf = (value: Value): number =>
    ['object', 'boolean', 'number', 'string'].indexOf(typeof value);
  for (const [at, left] of a.entries()) {
    const right = b[at]!;
    const order =
      rankOf(left) - rankOf(right) ||
      (typeof left === 'string'
        ? Buffer.from(left).compare(Buffer.from(right as string))
        : Number(left) - Number(right));
    if (order) return order;
  }
  return 0;
}
