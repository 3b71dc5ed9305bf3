// What lies in the log's file beyond the length that a clean close has recorded.
import { copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { DocumentNotFoundError } from 'settledb';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { crashImage } from '../support/replica-group.js';
import { filesIn } from '../support/rigged.js';
import { inStore, rejects, storePath } from '../support/store.js';

test('a write that failed before a clean close does not appear after a later crash', async () => {
  const dir = storePath();
  await inStore(dir, (_, docs) => docs.upsert('kept', 1), { vbuckets: 2 });
  // A failed write can leave a whole frame behind. This one is made in a copy.
  const twin = crashImage({ dir });
  await inStore(twin, (_, docs) => docs.upsert('failed', 1));
  const log = filesIn(dir).findLast((name) => name.endsWith('.log'));
  copyFileSync(join(twin, log), join(dir, log));

  const image = await inStore(dir, async (_, docs) => {
    // It opens the log for appending, and writes nothing over that frame.
    await rejects(docs.remove('failed'), DocumentNotFoundError, 'DOCUMENT_NOT_FOUND', 'failed');
    return crashImage({ dir });
  });
  const rows = await inStore(image, (_, docs) => docs.scan());
  assert.equal(
    rows.map(({ id }) => id),
    ['kept'],
  );
});

test.run();
