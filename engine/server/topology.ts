/** Which nodes there are, and which of them has each vBucket. */

/** In place of a host: the one by which the client has reached this node. The SDKs fill it in. */
export const CLIENTS_HOST: string = '$HOST';

export interface Ports {
  port: number;
  adminPort: number;
}

export interface NodeAddress extends Ports {
  host: string;
}

/** A client takes a map only if its epoch, or else its revision, is above that of the one it has. */
export interface ClusterMap {
  epoch: number;
  revision: number;
  nodes: readonly NodeAddress[];
  /** This node's place in `nodes`. */
  self: number;
  /** For each vBucket, the places in `nodes` of its active copy and then its replicas, or -1. */
  vbuckets: readonly (readonly number[])[];
}

export function replicasIn({ vbuckets }: ClusterMap): number {
  return vbuckets[0]!.length - 1;
}

export const BUCKET_CAPABILITIES: readonly string[] = [
  'cccp',
  'collections',
  'durableWrite',
  'nodesExt',
  'rangeScan',
  'subdoc.ReplaceBodyWithXattr',
  'subdoc.ReplicaRead',
  'subdoc.ReviveDocument',
  'tombstonedUserXAttrs',
  'touch',
  'xattr',
];

/** The map as the SDKs read it. A connection that has selected no bucket gets only the nodes. */
export function configOf(map: ClusterMap, isTls: boolean, bucket?: string): object {
  const cluster = {
    rev: map.revision,
    revEpoch: map.epoch,
    nodesExt: map.nodes.map(({ host, port, adminPort }, place) => ({
      hostname: host,
      thisNode: place === map.self,
      services: isTls ? { kvSSL: port, mgmtSSL: adminPort } : { kv: port, mgmt: adminPort },
    })),
  };
  if (bucket === undefined) return cluster;
  return {
    ...cluster,
    name: bucket,
    nodeLocator: 'vbucket',
    bucketCapabilities: BUCKET_CAPABILITIES,
    vBucketServerMap: {
      hashAlgorithm: 'CRC',
      numReplicas: replicasIn(map),
      serverList: map.nodes.map(({ host, port }) => hostAndPort(host, port)),
      vBucketMap: map.vbuckets,
    },
  };
}

export function hostAndPort(host: string, port: number): string {
  return `${host.includes(':') ? `[${host}]` : host}:${port}`;
}
