/**
 * The lines of an export that describe the store as a whole:
 *
 *   {"settledbExport":2,"settings":{"vbuckets":1024,"maxExpiry":0,...}}   the first line
 *   {"scope":"archive"}                                                  a scope with no collection
 *   {"end":true,"documents":12}                                          the last line
 *
 * The first line promises the last, which is how a reader knows that an export was cut short.
 * Version 1 has none of these lines.
 */
import type { Settings } from '../../format/manifest.js';
import { checkInteger } from '../api/arguments.js';
import { checkStoreOptions } from '../api/open.js';
import { checkName, DEFAULT_NAME } from '../store/index.js';
import { BadInputError } from './errors.js';
import { isJsonObject, type JsonObject } from './json-text.js';
import { quoted } from './output.js';

const EXPORT_VERSION: number = 2;
const SETTING_NAMES: string[] = ['vbuckets', 'durabilityLevel', 'maxExpiry', 'purgeInterval'];

export type FrameLine =
  | { readonly type: 'start'; readonly settings: Partial<Settings> }
  | { readonly type: 'scope'; readonly name: string }
  | { readonly type: 'end'; readonly documents: number };

export function formatFrameLine(line: FrameLine): string {
  switch (line.type) {
    case 'start':
      return `{"settledbExport":${EXPORT_VERSION},"settings":${JSON.stringify(line.settings, SETTING_NAMES)}}\n`;
    case 'scope':
      return `{"scope":${JSON.stringify(line.name)}}\n`;
    case 'end':
      return `{"end":true,"documents":${line.documents}}\n`;
  }
}

export function startsExport(fields: JsonObject): boolean {
  return 'settledbExport' in fields;
}

/** Gives undefined for any other kind of line. */
export function parseFrameLine(fields: JsonObject): FrameLine | undefined {
  if (startsExport(fields)) return parseStart(fields);
  if (fields.end === true && 'documents' in fields) {
    refuseUnknownMembers(fields, ['end', 'documents']);
    const count = fields.documents as number;
    return {
      type: 'end',
      documents: checkInteger('"documents"', count, 0, Number.MAX_SAFE_INTEGER),
    };
  }
  const { scope } = fields;
  if (typeof scope !== 'string' || Object.keys(fields).length > 1) return undefined;
  if (scope !== DEFAULT_NAME) checkName('scope', scope);
  return { type: 'scope', name: scope };
}

function parseStart(fields: JsonObject): FrameLine {
  const { settledbExport: version, settings } = fields;
  if (version !== EXPORT_VERSION) {
    throw new BadInputError(
      `the export has version ${JSON.stringify(version)}, and this settledb reads up to ${EXPORT_VERSION}; upgrade settledb`,
    );
  }
  refuseUnknownMembers(fields, ['settledbExport', 'settings']);
  if (!isJsonObject(settings)) throw new BadInputError('"settings" must be an object');
  refuseUnknownMembers(settings, SETTING_NAMES);
  return { type: 'start', settings: checkStoreOptions(settings).settings };
}

/** To skip a member that a later version added would lose data. */
export function refuseUnknownMembers(object: JsonObject, known: readonly string[]): void {
  const unknown = Object.keys(object).find((name) => !known.includes(name));
  if (unknown === undefined) return;
  throw new BadInputError(`${quoted(unknown)} is unknown; the export may need a newer settledb`);
}
