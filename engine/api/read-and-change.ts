/** The caller's side of the calls that both read a whole document and change it or its lock. */
import type { DocumentView } from '../store/index.js';
import { ReadResult } from './aliased-results.js';
import { invalid } from './arguments.js';
import { ON_COLLECTION } from './calls/table.js';
import type { GetAndLockOptions, GetAndTouchOptions, UpdateOptions } from './options.js';
import type { GetResult, UpdateResult } from './results.js';
import type { CollectionRoute } from './route.js';
import type { Transcoder } from './transcoders.js';
import { checkTranscoder, decodeBody, encodeEdited, encodeValue } from './values.js';

export async function getAndTouch(
  route: CollectionRoute,
  key: string,
  expiry: number | Date,
  options: GetAndTouchOptions,
): Promise<GetResult> {
  const transcoder = route.decoderOf(options);
  return resultOf(await route.call(ON_COLLECTION.getAndTouch, key, expiry, options), transcoder);
}

export async function getAndLock(
  route: CollectionRoute,
  key: string,
  seconds: number,
  options: GetAndLockOptions,
): Promise<GetResult> {
  const transcoder = route.decoderOf(options);
  const document = await route.call(ON_COLLECTION.lock, key, seconds, options);
  try {
    return resultOf(document, transcoder);
  } catch (error) {
    // The caller never learns the lock's CAS. If this fails too, the lock lapses.
    const unlock = async (): Promise<void> =>
      route.call(ON_COLLECTION.unlock, key, document.cas, {});
    await unlock().catch(() => undefined);
    throw error;
  }
}

export async function update<Content>(
  route: CollectionRoute,
  key: string,
  change: (content: Content) => unknown,
  options: UpdateOptions<Content>,
): Promise<UpdateResult<Content>> {
  if (typeof change !== 'function') throw invalid('the update', 'a function', change);
  const transcoder = route.decoderOf(options);
  checkTranscoder(transcoder, 'encode');
  // Encoded now and decoded when needed, so that `change` gets a copy that it may alter.
  const encoded =
    options.initial === undefined ? undefined : encodeValue(options.initial, transcoder);
  const initial = encoded && { body: Buffer.from(encoded.body), flags: encoded.flags };

  let content!: Content;
  const result = await route.call(
    ON_COLLECTION.update,
    key,
    initial === undefined ? 'present' : 'either',
    async (current) => {
      const { body, flags } = current ?? initial!;
      const checked = route.validated(
        key,
        await change(decodeBody(body, flags, transcoder) as Content),
      );
      [content] = (checked instanceof Promise ? await checked : checked) as [Content];
      return encodeEdited(content, transcoder, current);
    },
    initial === undefined ? options : ({ ...options, initial: undefined } as typeof options),
  );
  return { ...result, content };
}

export function resultOf(document: DocumentView, transcoder: Transcoder | undefined): GetResult {
  const { body, flags, cas } = document;
  return new ReadResult(decodeBody(body, flags, transcoder), cas, document);
}
