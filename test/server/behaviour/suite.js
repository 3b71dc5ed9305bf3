// The behaviour suite, on one bucket. A test may expect two outcomes only through `differs`, which
// names a row of docs/server.md.
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import { withStack } from '../../support/served.js';
import collections from './collections.js';
import documents from './documents.js';
import scans from './scans.js';
import subdocuments from './subdocuments.js';

/** A cluster has replicas, and its scans are in order only within each shard. */
export function runBehaviour(title, { sdk, bucket, differs, isCluster = false }) {
  const test = suite(title);
  const docs = bucket.defaultCollection();
  /** `name` is that of the error's class, without "Error". */
  const refuses = async (call, name) => {
    const outcome = await call.then(
      () => 'success',
      (error) => error,
    );
    assert.is(outcome.constructor, sdk[`${name}Error`], `expected ${name}, and got ${outcome}`);
  };
  const contentOf = async (key) => (await docs.get(key)).content;
  const expiryOf = async (key) => (await docs.get(key, { withExpiry: true })).expiryTime;
  let count = 0;
  const each = (name, body) => test(name, () => body(`case-${count++}`).catch(withStack));
  for (const define of [documents, subdocuments, collections, scans]) {
    define(each, { sdk, bucket, docs, differs, refuses, contentOf, expiryOf, isCluster });
  }
  test.run();
}
