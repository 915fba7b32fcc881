// Searches the gateway with an unmodified client. The argument is JSON: {client, host, authorization, index, ...}.
const options = JSON.parse(process.argv[2]);
const headers = options.authorization ? { Authorization: options.authorization } : {};

async function runSearchkit() {
  const Searchkit = require("searchkit").default;
  const client = new Searchkit({
    connection: { host: options.host, headers },
    search_settings: {
      search_attributes: options.fields,
      result_attributes: options.fields,
      highlight_attributes: options.fields,
      facet_attributes: [{ attribute: "category", field: "category", type: "string" }],
    },
  });
  const baseParams = {
    query: options.query,
    facets: ["category"],
    maxValuesPerFacet: 100,
    hitsPerPage: options.size ?? 20,
    page: 0,
  };
  // With a facet selected, InstantSearch requests that facet's counts in a separate search.
  const searches = options.category
    ? [{ ...baseParams, facetFilters: [[`category:${options.category}`]] }, { ...baseParams, hitsPerPage: 0 }]
    : [baseParams];
  const requests = searches.map((params) => ({ indexName: options.index, params }));
  const { results } = await client.handleInstantSearchRequests(requests);
  return {
    ids: results[0].hits.map((hit) => hit.objectID),
    total: results[0].nbHits,
    facets: results.at(-1).facets.category ?? {},
  };
}

async function runSearchUi() {
  const Connector = require("@elastic/search-ui-elasticsearch-connector").default;
  const connector = new Connector({ host: options.host, index: options.index, connectionOptions: { headers } });
  const filters = options.category ? [{ field: "category", values: [options.category], type: "any" }] : [];
  const response = await connector.onSearch(
    { searchTerm: options.query, current: 1, resultsPerPage: options.size ?? 20, filters },
    {
      search_fields: Object.fromEntries(options.fields.map((field) => [field, {}])),
      result_fields: Object.fromEntries(options.fields.map((field) => [field, { raw: {}, snippet: {} }])),
      facets: { category: { type: "value", size: 100 } },
      disjunctiveFacets: ["category"],
    },
  );
  const buckets = response.facets.category?.[0].data ?? [];
  return {
    ids: response.results.map((result) => result.id.raw),
    total: response.totalResults,
    facets: Object.fromEntries(buckets.map(({ value, count }) => [value, count])),
  };
}

const runSearch = { searchkit: runSearchkit, searchUi: runSearchUi }[options.client];
runSearch().then((result) => console.log(JSON.stringify(result)));
