import { rootTableName, type ResourceId, type ResourceState, type Schema } from '@millrace/core';
import { parseState, type StateDocument } from '../incremental/state-document.js';

export interface StoredResource extends ResourceId, StateDocument {}

export const parseStoredResource = (stored: Omit<ResourceState, 'loadId'>): StoredResource => ({
  ...parseState(stored),
  source: stored.source,
  resource: stored.resource,
});

export const qualifiedName = ({ source, resource }: ResourceId): string => `${source}.${resource}`;

/** Finds the schemas of the tables that a resource writes. Case is ignored, as it is in destinations. */
export const findWrittenSchemas = ({ tables }: Pick<StateDocument, 'tables'>, schemas: readonly Schema[]): Schema[] =>
  schemas.filter((schema) => tables.some((table) => table.toLowerCase() === rootTableName(schema).toLowerCase()));
