// Shorthands for the tests of sub-documents, xattrs and data structures.
import * as settledb from 'settledb';
import { suite } from 'uvu';
import { open, rejects, storePath } from './store.js';

const { RawJsonTranscoder, ...otherExports } = settledb;

export const RAW = { transcoder: new RawJsonTranscoder() };
export const XATTR = { xattr: true };

/** A suite whose tests share one store. Each is given `{ docs, key }`, with a key of its own. */
export function storeSuite(name) {
  const test = suite(name);
  let count = 0;
  test.before(async (context) => {
    context.bucket = await open(storePath());
    context.docs = context.bucket.defaultCollection();
  });
  test.before.each((context) => void (context.key = `case-${count++}`));
  test.after(({ bucket }) => bucket.close());
  return test;
}

/** `name` is that of the error's class without "Error". Its code is the same words in capitals. */
export function refuses(promise, name, message = /./) {
  const code = name.replace(/(?<=.)[A-Z]/g, '_$&').toUpperCase();
  return rejects(promise, otherExports[`${name}Error`], code, message);
}

export async function textOf(docs, key) {
  return `${(await docs.get(key, RAW)).content}`;
}

/** Each spec's value, or the name of its error's class. */
export async function lookUp(docs, key, specs, options) {
  const { content } = await docs.lookupIn(key, specs, options);
  return content.map(({ error, value }) => (error === null ? value : error.name));
}

/** The text of a value that has this many levels, with its innermost `1` at the last. */
export function nested(levels) {
  return `${'{"a":'.repeat(levels - 1)}1${'}'.repeat(levels - 1)}`;
}
