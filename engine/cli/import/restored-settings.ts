/**
 * Which of an export's settings a store takes. A store or a collection with no documents and no
 * value of its own takes the export's. Anywhere else a difference is for the user to settle: a new
 * `maxExpiry` would expire documents that were meant to stay, and a dropped `durabilityLevel` would
 * weaken writes.
 */
import { isSameIndex } from '../../../format/order/index-path.js';
import { catalogOf, settingsOf } from '../../api/bulk.js';
import type { Bucket, OpenOptions } from '../../index.js';
import { formatCollectionPath } from '../collection-path.js';
import { BadInputError } from '../errors.js';
import type { CollectionLimit, ExportOutline } from './export-outline.js';

export const SETTINGS_CHOICES = ['export', 'store'] as const;
export type SettingsChoice = (typeof SETTINGS_CHOICES)[number];

/** Only what differs from the store's own. */
export interface RestoredSettings {
  readonly store: OpenOptions;
  readonly collections: CollectionLimit[];
}

export async function settingsToRestore(
  bucket: Bucket,
  outline: ExportOutline | undefined,
  choice: SettingsChoice | undefined,
): Promise<RestoredSettings> {
  const restored: RestoredSettings = { store: {}, collections: [] };
  if (outline === undefined || choice === 'store') return restored;

  // In each of these settings, 0 stands for "not set".
  function takes(what: string, exported: number, own: number, documents: number): boolean {
    if (exported === own) return false;
    if (choice === 'export') return true;
    if (exported === 0) return false;
    if (own === 0 && documents === 0) return true;
    throw new BadInputError(
      `${what} is ${exported} in the export and ${own} in the store; ` +
        'choose with --settings export or --settings store',
    );
  }

  const stats = bucket.stats();
  const own = await settingsOf(bucket);
  for (const name of ['durabilityLevel', 'maxExpiry'] as const) {
    const exported = outline.settings?.[name] ?? own[name];
    if (takes(name, exported, own[name], stats.documents)) restored.store[name] = exported;
  }

  const ownLimits = new Map(
    (await bucket.collections().getAllScopes())
      .flatMap(({ collections }) => collections)
      .map(({ scopeName: scope, name, maxExpiry }) => [
        formatCollectionPath({ scope, name }),
        maxExpiry,
      ]),
  );
  const counts = new Map(
    stats.collections.map((each) => [formatCollectionPath(each), each.documents]),
  );
  for (const [path, limit] of outline.limits) {
    const [ownLimit, documents] = [ownLimits.get(path) ?? 0, counts.get(path) ?? 0];
    if (takes(`the maxExpiry of ${path}`, limit.maxExpiry, ownLimit, documents)) {
      restored.collections.push(limit);
    }
  }
  return restored;
}

/** An export's indexes are created after its documents, which is too late to refuse it. */
export async function checkIndexesFit(
  bucket: Bucket,
  outline: ExportOutline | undefined,
): Promise<void> {
  const collections = (await catalogOf(bucket)).all();
  for (const { collection, name, on, unique } of outline?.indexes ?? []) {
    const path = formatCollectionPath(collection);
    const own = collections
      .find((each) => formatCollectionPath(each) === path)
      ?.indexes.find((index) => index.name === name);
    if (own === undefined || isSameIndex(own, { paths: on, unique })) continue;
    throw new BadInputError(
      `index "${name}" of ${path} differs between the export and the store; drop the store's first`,
    );
  }
}
