/** What a handle of a collection may bring of its own: a schema and a transcoder. */
import { ValidationError, type ValidationIssue } from '../../format/storage-errors.js';
import { showSteps } from '../subdoc/path.js';
import { invalid } from './arguments.js';
import { type OptionsCheck, optionsCheck } from './option-names.js';
import type { Transcoder } from './transcoders.js';
import { checkTranscoder } from './values.js';

type Verdict<Output> =
  | { readonly value: Output; readonly issues?: undefined }
  | { readonly issues: readonly ValidationIssue[] };

/** The part of a Standard Schema that settledb uses. Zod, Valibot and ArkType schemas are such. */
export interface Schema<Input = unknown, Output = Input> {
  readonly '~standard': {
    readonly validate: (value: unknown) => Verdict<Output> | Promise<Verdict<Output>>;
    readonly types?: { readonly input: Input; readonly output: Output } | undefined;
  };
}

export interface CollectionOptions<Content = unknown, Input = Content> {
  /** Checks each value that is written through this handle. What it gives back is stored. */
  schema?: Schema<Input, Content>;
  /** For the calls of this handle that are given none. */
  transcoder?: Transcoder;
}

const ISSUES_SHOWN_MAX: number = 3;
const checkNames: OptionsCheck = optionsCheck('collection', { schema: true, transcoder: true });

export function checkCollectionOptions(options: CollectionOptions | undefined): CollectionOptions {
  const { schema, transcoder } = checkNames(options);
  if (schema !== undefined && typeof schema?.['~standard']?.validate !== 'function')
    throw invalid('schema', 'a Standard Schema, such as one of zod or valibot', schema);
  return { schema, transcoder: checkTranscoder(checkTranscoder(transcoder, 'encode'), 'decode') };
}

/** The value to store. It is in a list, since only a schema that has to wait may give a promise. */
export function validated(
  schema: Schema,
  key: string,
  value: unknown,
): [unknown] | Promise<[unknown]> {
  const accepted = (verdict: Verdict<unknown>): [unknown] => {
    if (verdict.issues === undefined) return [verdict.value];
    const reasons = verdict.issues.slice(0, ISSUES_SHOWN_MAX).map(describe).join('; ');
    throw new ValidationError(
      `document ${JSON.stringify(key)} does not fit its schema: ${reasons}`,
      verdict.issues,
    );
  };
  const verdict = schema['~standard'].validate(value);
  return 'then' in verdict ? Promise.resolve(verdict).then(accepted) : accepted(verdict);
}

function describe({ message, path = [] }: ValidationIssue): string {
  const steps = path.map((step) => (typeof step === 'object' ? step.key : step));
  const place = showSteps(steps.map((step) => (typeof step === 'number' ? step : String(step))));
  return steps.length === 0 ? message : `at ${place}, ${message}`;
}
