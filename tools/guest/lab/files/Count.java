/** Prints how many CPUs it sees, twice a second. */
public class Count {
    public static void main(String[] arguments) throws Exception {
        for (;; Thread.sleep(500))
            System.out.println(Runtime.getRuntime().availableProcessors());
    }
}
