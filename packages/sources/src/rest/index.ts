export { restClient } from './client.js';
export type {
  PaginateOptions,
  Paginator,
  RequestOptions as RestRequestOptions,
  RestAuth,
  RestClient,
  RestClientOptions,
  RestResponse,
} from './types.js';
