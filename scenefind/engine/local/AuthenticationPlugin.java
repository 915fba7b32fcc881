package scenefind;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.util.Base64;
import java.util.HexFormat;
import java.util.List;
import java.util.function.UnaryOperator;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import org.opensearch.common.settings.Settings;
import org.opensearch.common.util.concurrent.ThreadContext;
import org.opensearch.core.common.io.stream.NamedWriteableRegistry;
import org.opensearch.core.rest.RestStatus;
import org.opensearch.plugins.ActionPlugin;
import org.opensearch.plugins.NetworkPlugin;
import org.opensearch.plugins.Plugin;
import org.opensearch.rest.BytesRestResponse;
import org.opensearch.rest.RestChannel;
import org.opensearch.rest.RestHandler;
import org.opensearch.rest.RestRequest;
import org.opensearch.transport.TransportInterceptor;
import org.opensearch.transport.TransportRequest;
import org.opensearch.transport.TransportRequestHandler;
import org.opensearch.transport.client.node.NodeClient;

/** Requires a password on the HTTP port, rejects requests on the transport port, and records the last request time. */
public final class AuthenticationPlugin extends Plugin implements ActionPlugin, NetworkPlugin {
    private static final String UNAUTHORIZED_BODY =
        "{\"error\":{\"type\":\"security_exception\",\"reason\":\"missing or invalid password\"},\"status\":401}";

    private final byte[] password;
    private final byte[] expectedAuthorization;
    /** The supervisor measures idle time from the modification time of this file. */
    private final Path lastUseFile = Path.of(System.getProperty("java.io.tmpdir"), "used");
    private volatile long lastRecordedSecond;

    public AuthenticationPlugin(Settings settings, Path configDirectory) throws IOException {
        String passwordText = Files.readString(configDirectory.resolve("password"));
        password = passwordText.getBytes(UTF_8);
        byte[] credentials = ("scenefind:" + passwordText).getBytes(UTF_8);
        expectedAuthorization = ("Basic " + Base64.getEncoder().encodeToString(credentials)).getBytes(UTF_8);
    }

    @Override
    public UnaryOperator<RestHandler> getRestHandlerWrapper(ThreadContext context) {
        return handler -> new RestHandler.Wrapper(handler) {
            @Override
            public void handleRequest(RestRequest request, RestChannel channel, NodeClient client) throws Exception {
                String authorization = request.header("Authorization");
                if (authorization != null
                    && MessageDigest.isEqual(authorization.getBytes(UTF_8), expectedAuthorization)) {
                    recordLastUse();
                    super.handleRequest(request, channel, client);
                } else {
                    channel.sendResponse(buildUnauthorizedResponse(request));
                }
            }
        };
    }

    /** Returns HTTP 401. If the request has a challenge, the response has the HMAC of the local port and challenge. */
    private BytesRestResponse buildUnauthorizedResponse(RestRequest request) throws GeneralSecurityException {
        BytesRestResponse response =
            new BytesRestResponse(RestStatus.UNAUTHORIZED, "application/json", UNAUTHORIZED_BODY);
        String challenge = request.header("X-Scenefind-Challenge");
        if (challenge != null) {
            Mac mac = Mac.getInstance("HmacSHA256");
            mac.init(new SecretKeySpec(password, "HmacSHA256"));
            String message = request.getHttpChannel().getLocalAddress().getPort() + ":" + challenge;
            response.addHeader("X-Scenefind-Proof", HexFormat.of().formatHex(mac.doFinal(message.getBytes(UTF_8))));
        }
        return response;
    }

    private void recordLastUse() {
        long currentSecond = System.nanoTime() / 1_000_000_000L;
        if (currentSecond != lastRecordedSecond) {
            lastRecordedSecond = currentSecond;
            try {
                Files.write(lastUseFile, new byte[0]);
            } catch (IOException ignored) {
                // The disk is full. The request must still be served: it can be a deletion that frees space.
            }
        }
    }

    @Override
    public List<TransportInterceptor> getTransportInterceptors(NamedWriteableRegistry registry, ThreadContext context) {
        return List.of(new TransportInterceptor() {
            @Override
            public <T extends TransportRequest> TransportRequestHandler<T> interceptHandler(
                String action, String executor, boolean forceExecution, TransportRequestHandler<T> handler
            ) {
                return (request, channel, task) -> {
                    if (!"direct".equals(channel.getChannelType())) {
                        throw new SecurityException("requests from other nodes are rejected");
                    }
                    handler.messageReceived(request, channel, task);
                };
            }
        });
    }
}
