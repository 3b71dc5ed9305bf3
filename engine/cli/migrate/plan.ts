/**
 * Where each database goes and how it is read. Neither store records its encodings, so a database
 * gets the likeliest one that fits all of its pairs: "12" is a number only where all else is JSON.
 * Where several fit and no value is typical of the likeliest, the user has to choose.
 */
import { isUtf8 } from 'node:buffer';
import { checkBodySize, NO_XATTRS } from '../../../format/value.js';
import { checkKey } from '../../store/index.js';
import {
  DEFAULT_COLLECTION,
  formatCollectionPath,
  parseCollectionPath,
  type CollectionPath,
} from '../collection-path.js';
import { BadInputError, messageOf } from '../errors.js';
import type { ExportEntry, RawDocument } from '../export-line.js';
import { formatCount, quoted } from '../output.js';
import { keyEncodings, valueEncodings, type Encoding, type ValueEncoding } from './encodings.js';
import type { Database, Pair } from './foreign-store.js';
import type { MigrationOptions } from './migration.js';

const ADVICE = {
  level: { key: '--key-encoding hex', value: 'another --value-encoding' },
  lmdb: {
    key: '--key-encoding json, utf8, uint32 or hex',
    value: '--compressed, --versioned or --value-encoding binary',
  },
} as const;

interface Route {
  readonly collection: CollectionPath;
  readonly keyPrefix: string;
  /** Those that fit every pair so far. */
  keys: Encoding<string>[];
  values: ValueEncoding[];
  /** The value encodings of which some value so far is typical. */
  readonly evidenced: Set<ValueEncoding>;
  count: number;
  readonly changes: Set<string>;
}

export class Plan {
  total: number = 0;
  readonly #options: MigrationOptions;
  readonly #routes: Map<string, Route> = new Map();

  constructor(options: MigrationOptions) {
    this.#options = options;
  }

  /** Takes a pair into account, or throws if it cannot be imported along with those before it. */
  admit(pair: Pair): void {
    const route = this.#routes.get(pair.database.name) ?? this.#addRoute(pair.database);
    route.keys = this.#fitting('key', route.keys, pair, route);
    route.values = this.#fitting('value', route.values, pair, route);
    for (const encoding of route.values) {
      if (!route.evidenced.has(encoding) && encoding.isTypical(pair.value))
        route.evidenced.add(encoding);
    }
    const { key, body } = documentOf(pair, route);
    try {
      checkKey(key);
      checkBodySize(body);
    } catch (error) {
      throw new BadInputError(`${placeOf(pair)}: ${messageOf(error)}`);
    }
    route.count++;
    this.total++;
  }

  checkComplete(): void {
    const missing = this.#options.database?.find((name) => !this.#routes.has(name));
    if (missing !== undefined) throw new BadInputError(`${labelOf(missing)} is missing or empty`);
    for (const [name, { values, evidenced }] of this.#routes) {
      if (values.length === 1 || evidenced.has(values[0]!)) continue;
      const choices = values.map((encoding) =>
        encoding.name === 'text' ? 'string' : encoding.name,
      );
      const apart =
        this.#routes.size > 1 ? `, and import it alone with --database ${quoted(name)}` : '';
      throw new BadInputError(
        `the values of ${labelOf(name)} fit several encodings, which give different documents; ` +
          `choose with --value-encoding ${choices.join(' or ')}${apart}`,
      );
    }
  }

  notes(): string[] {
    return [...this.#routes].map(([name, { count, collection, keys, values, changes }]) =>
      [
        `${labelOf(name)} goes to ${formatCollectionPath(collection)}: ` +
          `${formatCount(count, 'key')} as ${keys[0]!.name}, values as ${values[0]!.name}`,
        ...changes,
      ].join('; '),
    );
  }

  entryOf(pair: Pair): ExportEntry & { document: RawDocument } {
    const route = this.#routes.get(pair.database.name)!;
    return { collection: route.collection, document: documentOf(pair, route) };
  }

  #addRoute({ name, keyPrefix }: Database): Route {
    const options = this.#options;
    // Sublevels can share a collection, as their prefixes keep their keys apart.
    const isShared =
      options.from === 'level' &&
      options.collection !== undefined &&
      options.database?.length !== 1;
    const collection = options.collection ?? collectionFor(name);
    const path = formatCollectionPath(collection);
    for (const [other, route] of isShared ? [] : this.#routes) {
      if (formatCollectionPath(route.collection) !== path) continue;
      throw new BadInputError(
        `${labelOf(other)} and ${labelOf(name)} would both go to ${path}; import one at a time with --database`,
      );
    }
    const route: Route = {
      collection,
      keyPrefix: isShared ? keyPrefix : '',
      keys: keyEncodings(options),
      values: valueEncodings(options),
      evidenced: new Set(),
      count: 0,
      changes: new Set(),
    };
    this.#routes.set(name, route);
    return route;
  }

  #fitting<Kind extends Encoding<unknown>>(
    part: 'key' | 'value',
    encodings: Kind[],
    pair: Pair,
    { changes }: Route,
  ): Kind[] {
    let reason: string | undefined;
    const fitting = encodings.filter(({ read }) => {
      try {
        read(pair, (change) => changes.add(change));
        return true;
      } catch (error) {
        reason ??= messageOf(error);
        return false;
      }
    });
    if (fitting.length > 0) return fitting;
    throw new BadInputError(
      `${placeOf(pair)}: the ${part} cannot be imported, as ${reason}; try ${ADVICE[this.#options.from][part]}`,
    );
  }
}

function documentOf(pair: Pair, { keyPrefix, keys, values }: Route): RawDocument {
  const { body, flags } = values[0]!.read(pair, () => {});
  const key = keyPrefix + keys[0]!.read(pair, () => {});
  return { key, body, flags, expiry: 0, xattrs: NO_XATTRS };
}

function collectionFor(name: string): CollectionPath {
  try {
    return name === '' ? DEFAULT_COLLECTION : parseCollectionPath(name.replaceAll('!', '.'));
  } catch {
    throw new BadInputError(
      `${quoted(name)} cannot be a collection's name; import it with --database and --collection`,
    );
  }
}

function labelOf(name: string): string {
  return name === '' ? 'the main database' : quoted(name);
}

function placeOf({ database, key }: Pair): string {
  const isText = isUtf8(key) && !/\p{Cc}/u.test(key.toString());
  const shown = quoted(isText ? key.toString() : `0x${key.toString('hex')}`);
  return `key ${shown} in ${labelOf(database.name)}`;
}
