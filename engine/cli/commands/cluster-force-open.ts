/** `settledb cluster force-open`, and its account of what each shard may lose. */
import type { Command } from 'commander';
import { ClusterError } from '../../cluster/errors.js';
import type { Outcome, Risk } from '../../cluster/force-open.js';
import { addressIn, type ClusterFlags } from '../etcd-flags.js';
import { formatCount, print } from '../output.js';

export function defineForceOpen(command: Command): void {
  command
    .summary('open unavailable shards from the copies that are running')
    .description(
      'Open unavailable shards from the copies that are running. Acknowledged writes that ' +
        'none of those copies has are lost, so first start every node that can be started.',
    )
    .option('--dry-run', 'say what each shard may lose, and change nothing')
    .action(openByForce);
}

async function openByForce(flags: ClusterFlags & { dryRun?: boolean }): Promise<void> {
  const { forceOpen, risksIn } = await import('../../cluster/force-open.js');
  const { findCluster } = await import('../../cluster/registry.js');
  const { shardNames } = await import('../../cluster/view.js');
  const registry = await findCluster(addressIn(flags));
  let risks: readonly Risk[] = [];
  const announce = (found: readonly Risk[]): Promise<void> => {
    risks = found;
    const lines = risks.filter(({ from }) => from.length > 0).map(riskLine);
    return print(risks.length === 0 ? 'No shard is unavailable.\n' : lines.join(''));
  };
  if (flags.dryRun) await announce(risksIn(registry.view));
  const outcomes = flags.dryRun ? [] : await forceOpen(registry, announce);
  await print(outcomes.map(outcomeLine).join(''));
  const withoutCopy = risks.filter(({ from }) => from.length === 0).map(({ shard }) => shard);
  if (withoutCopy.length > 0)
    throw new ClusterError(`no running node has a usable copy of ${shardNames(withoutCopy)}`);
  if (outcomes.some(({ openedOn }) => openedOn === undefined))
    throw new ClusterError("not every shard has opened yet: see the nodes' standard error");
}

function riskLine(risk: Risk): string {
  const { shard, from, without } = risk;
  const leftOut = without.length === 0 ? '' : `, without ${nodeNames(without)}`;
  return `Shard ${shard} can open from ${nodeNames(from)}${leftOut}. ${lossOf(risk, 'may lose')}\n`;
}

function outcomeLine(outcome: Outcome): string {
  const { shard, openedOn } = outcome;
  return openedOn === undefined
    ? `Shard ${shard} has been forced, and has not opened yet.\n`
    : `Shard ${shard} is open on node ${openedOn}. ${lossOf(outcome, 'may have lost')}\n`;
}

/** A record is one write or removal, and a durable write with replicas makes two. */
function lossOf({ known, reached, without }: Risk, loses: string): string {
  const missing = known.records - reached.records;
  const had = `the ${formatCount(known.records, 'record')} that it is known to have had`;
  const elsewhere =
    without.length === 0 ? 'that no running copy has' : `that only ${nodeNames(without)} had`;
  return missing > 0
    ? `It ${loses} ${missing} of ${had}, and any later writes ${elsewhere}.`
    : `It has no fewer than ${had}, and ${loses} any writes ${elsewhere}.`;
}

function nodeNames(ids: readonly string[]): string {
  return `node ${ids.join(' or node ')}`;
}
