import type { Command } from 'commander';
import { nodeDisk } from '../../../wal/io/node-disk.js';
import { checkFolder } from '../../api/arguments.js';
import { type Bucket, bucketRouteOf } from '../../api/bucket.js';
import { withPinnedFiles } from '../../api/pinned-files.js';
import { FolderInUseError } from '../../index.js';
import type { Finding, Totals } from '../../repair/findings.js';
import { verifyPinned, verifyStore } from '../../repair/verify.js';
import { ExitCode } from '../errors.js';
import { FindingsOutput, isWhole, jsonOption, type JsonOptions } from '../findings-output.js';
import { withStoreToRead } from '../store-access.js';

export function registerVerify(program: Command): void {
  program
    .command('verify')
    .summary('check every file of a store')
    .description(
      'Check every record of a store, which may be in use, and list damaged places and lost ' +
        'documents. It writes nothing, and exits with 4 if there is damage.',
    )
    .argument('<dir>', "the store's folder")
    .addOption(jsonOption())
    .action(verify);
}

async function verify(dir: string, options: JsonOptions): Promise<void> {
  const output = new FindingsOutput(options);
  const folder = checkFolder(dir);
  const show = (finding: Finding): Promise<void> | undefined =>
    isListed(finding) ? output.finding(finding) : undefined;
  const totals = await verifyStore(nodeDisk, folder, show).catch(async (error: unknown) => {
    if (!(error instanceof FolderInUseError)) throw error;
    const { findings, totals } = await withStoreToRead(folder, verifyInUse);
    for (const finding of findings) await show(finding);
    return totals;
  });
  await output.summary(totals, 'intact');
  if (totals.damage > 0 || !isWhole(totals)) process.exitCode = ExitCode.Damaged;
}

/** The findings wait until the end: if the owner has gone meanwhile, a file may be missing for good reason. */
function verifyInUse(bucket: Bucket): Promise<{ findings: Finding[]; totals: Totals }> {
  const route = bucketRouteOf(bucket);
  return withPinnedFiles(route, undefined, async (files, signal) => {
    const findings: Finding[] = [];
    const { disk } = route.context?.store.runtime ?? route.runtime;
    const totals = await verifyPinned(disk, route.folder, files, (finding) => {
      signal.throwIfAborted();
      if (isListed(finding)) findings.push(finding);
    });
    if (findings.length > 0) await route.catchUp();
    signal.throwIfAborted();
    return { findings, totals };
  });
}

/** One missing file can put every document in doubt, so those are only counted. */
function isListed({ type }: Finding): boolean {
  return type !== 'doubtful';
}
