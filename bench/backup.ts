/** An incremental backup beside a full one, after changes of several sizes. */
import { strictEqual } from 'node:assert';
import { join } from 'node:path';
import { checkpoint } from '../engine/api/bulk.js';
import { type Bucket, open } from '../engine/index.js';
import { keyOf } from './documents.js';
import { fill, forEachId, inTemporaryFolder } from './filled-store.js';
import { figure, MB, table } from './measure/figures.js';
import { deviceBytesWritten } from './measure/footprint.js';
import { noise } from './noise.js';

const DOCUMENTS: number = 200_000;
const DOCUMENT_BYTES: number = 1024;
/** Each follows the one before, and writes `count` documents from the id `first` on. */
const CHANGES: readonly { title: string; first: number; count: number }[] = [
  { title: 'Nothing', first: 0, count: 0 },
  { title: '1% added', first: DOCUMENTS, count: DOCUMENTS / 100 },
  { title: '0.1% overwritten', first: 0, count: DOCUMENTS / 1000 },
  { title: '1% overwritten', first: 0, count: DOCUMENTS / 100 },
];

async function measure(
  bucket: Bucket,
  folder: string,
  name: string,
  incremental: boolean,
): Promise<string[]> {
  const target = join(folder, name);
  const before = deviceBytesWritten(folder);
  const start = performance.now();
  const { copiedBytes } = await bucket.backup(target, { incremental });
  const seconds = (performance.now() - start) / 1000;
  const writtenBytes = deviceBytesWritten(folder) - before;
  await using copy = await open(target, { readOnly: true });
  strictEqual(copy.stats().documents, bucket.stats().documents);
  return [figure(copiedBytes / MB), figure(writtenBytes / MB), figure(seconds, 2)];
}

await inTemporaryFolder(async (folder) => {
  await using bucket = await open(join(folder, 'store'));
  const docs = bucket.defaultCollection();
  await fill(docs, DOCUMENTS, DOCUMENT_BYTES);
  await checkpoint(bucket);
  await bucket.backup(join(folder, 'incremental'));
  const rows: string[][] = [];
  for (const [index, { title, first, count }] of CHANGES.entries()) {
    await forEachId(count, (id) => docs.upsert(keyOf(first + id), noise(DOCUMENT_BYTES, ~id)));
    await checkpoint(bucket);
    const incremental = await measure(bucket, folder, 'incremental', true);
    rows.push([title, ...incremental, ...(await measure(bucket, folder, `full-${index}`, false))]);
  }
  const columns = (kind: string): string[] => [`${kind}: MB copied`, 'MB written', 'Seconds'];
  console.log(
    table(['Since the last backup', ...columns('Incremental'), ...columns('Full')], rows),
  );
});
