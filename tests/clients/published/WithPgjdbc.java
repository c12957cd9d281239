import java.io.FileOutputStream;
import java.nio.ByteBuffer;
import java.sql.DriverManager;
import org.postgresql.PGConnection;

/** Stores each message with pgjdbc, and confirms each commit. */
public class WithPgjdbc {
    public static void main(String[] arguments) throws Exception {
        var env = System.getenv();
        var url = String.format(
            "jdbc:postgresql://%s:%s/%s?user=%s&replication=database&assumeMinServerVersion=10&preferQueryMode=simple",
            env.get("PGHOST"), env.get("PGPORT"), env.get("PGDATABASE"), env.get("PGUSER"));
        var stream = DriverManager.getConnection(url).unwrap(PGConnection.class).getReplicationAPI()
            .replicationStream().logical().withSlotName(env.get("WALSIM_SLOT"))
            .withSlotOption("proto_version", 1)
            .withSlotOption("publication_names", env.get("WALSIM_PUBLICATION")).start();
        var rows = new FileOutputStream(env.get("WALSIM_DIR") + "/rows", true).getChannel();
        for (ByteBuffer message; (message = stream.read()) != null; ) {
            boolean isCommit = message.get(0) == 'C';
            while (message.hasRemaining()) rows.write(message);
            if (isCommit) {
                rows.force(false);
                stream.setFlushedLSN(stream.getLastReceiveLSN());
                stream.setAppliedLSN(stream.getLastReceiveLSN());
            }
        }
        System.exit(1);
    }
}
